// Ties the timeline to the video. It reads only numbers from the page, never text.
const video = document.querySelector("video");
const slider = document.querySelector("input[type=range]");
const spans = document.querySelectorAll("button.span");
const duration = Number(slider.max);
const start = Number(video.dataset.start); // the page may hold only a stretch of the video

function clock(seconds) {
  const tenths = Math.round(seconds * 10), minutes = Math.floor(tenths / 600);
  const front = minutes < 60 ? minutes : `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}`;
  return `${front}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

function show() {
  const now = Math.min(start + video.currentTime, duration);
  document.body.style.setProperty("--now", `${(100 * now) / duration}%`);
  document.getElementById("now").textContent = slider.ariaValueText = clock(now);
  slider.value = now;
}

function follow() {
  show();
  if (!video.paused) requestAnimationFrame(follow);
}

function seek(seconds) {
  video.currentTime = Math.max(Math.min(seconds, Number(video.dataset.end)) - start, 0);
  show();
}

for (const span of spans) span.addEventListener("click", () => seek(Number(span.dataset.start)));
for (const track of document.querySelectorAll(".track:not(.film)")) {
  track.addEventListener("click", (event) => {
    const box = track.getBoundingClientRect();
    if (!event.target.closest("button")) seek((duration * (event.clientX - box.left)) / box.width);
  });
}
slider.addEventListener("input", () => seek(Number(slider.value)));
video.addEventListener("play", follow);
video.addEventListener("timeupdate", show);
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase();
  if (key === "k") video.paused ? video.play() : video.pause();
  if (key === "j" || key === "l") seek(start + video.currentTime + (key === "j" ? -5 : 5));
});
show();
