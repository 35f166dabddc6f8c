"""From videos, or from their timed text, to a folder of features."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import cachetools
import numpy as np
from jaxtyping import Float

from tcjax.data.features.captions import is_caption_file
from tcjax.data.features.encoder_names import encoder_name
from tcjax.data.features.files import Track
from tcjax.data.features.folder import Extracted, FeatureFolder
from tcjax.data.features.transcripts import Transcript, from_captions, from_subtitles
from tcjax.errors import InputError
from tcjax.io import progress
from tcjax.io.digests import file_digest, file_state
from tcjax.io.fields import VIDEO_SUFFIXES
from tcjax.media import listing
from tcjax.media.timed_text import SUBTITLE_SUFFIXES
from tcjax.media.video_index import check_file
from tcjax.pretrained.sentence_encoder import DEFAULT_TEXT_ENCODER, SentenceEncoder
from tcjax.pretrained.siglip_encoder import DEFAULT_SIGLIP, SiglipEncoder
from tcjax.pretrained.video_features import clip_count, video_tracks
from tcjax.timeline.clips import DEFAULT_CLIP_SECONDS

_CUES_PER_GROUP = 4096  # enough to fill batches of every length
_REMEMBERED_TEXTS = 1 << 18

_logger = logging.getLogger(__name__)


def extract(
    inputs: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    clip_seconds: float | None = None,
    encoder: str | Path | None = None,
    text: bool = False,
    durations: Mapping[str, float] | None = None,
    overwrite: bool = False,
) -> Extracted:
    """Writes `out/ID.safetensors` for each video, unless that file is up to date.

    A broken file does not stop the others. It is logged, and is among the `faults` of the result.

    Args:
        inputs: Videos, subtitles, folders of them, or caption files.
        clip_seconds: The time that a row covers: 0.5 s by default, and for captions an even share.
        encoder: A SigLIP for videos, or a BERT sentence encoder for text. By default it is the one that
            `out` was begun with, or else SigLIP 2 base or MiniLM.
        text: Embed the subtitles. The videos then only give their durations.
        durations: For subtitles that come without their videos.
        overwrite: Replace features of another encoder or rate.
    """
    if clip_seconds is not None and not 1e-3 <= clip_seconds < np.inf:
        raise InputError(f"clip_seconds must be at least 0.001, not {clip_seconds}")
    paths = [Path(path) for path in ([inputs] if isinstance(inputs, str | Path) else inputs)]
    (videos, subtitles, captions), rate = _sorted(paths), clip_seconds or DEFAULT_CLIP_SECONDS
    with FeatureFolder(Path(out), overwrite=overwrite) as folder:
        if captions:
            _from_text(folder, from_captions(captions, clip_seconds), encoder, clip_seconds)
        elif subtitles and (text or not videos):
            transcripts = from_subtitles(subtitles, videos, durations or {}, rate, folder.done.report)
            _from_text(folder, transcripts, encoder, rate)
        elif text:
            raise InputError(f"{paths[0]}: --text found no {' or '.join(SUBTITLE_SUFFIXES)} files")
        elif named := [path for path in subtitles if path in paths]:
            raise InputError(
                f"{named[0]}: a folder holds one kind of features; add --text, or leave this out"
            )
        else:
            _from_videos(folder, videos, encoder, rate)
    return folder.done


def _sorted(inputs: Sequence[Path]) -> tuple[dict[str, list[Path]], list[Path], list[Path]]:
    """The videos by id, the subtitle files and the caption files."""
    if not inputs:
        raise InputError("name the videos, subtitles or captions to extract features from")
    suffixes, found = (*VIDEO_SUFFIXES, *SUBTITLE_SUFFIXES), []
    for path in inputs:
        file_state(path)  # a mistyped name stops the work now
        if not (inside := list(listing.files_under(path, suffixes)) if path.is_dir() else [path]):
            raise InputError(f"{path}: no videos or subtitles here; expected {', '.join(suffixes)} files")
        found += inside
    found = list(dict.fromkeys(found))
    captions = [path for path in found if is_caption_file(path)]
    if captions and len(captions) < len(found):
        raise InputError(f"{captions[0]}: this is read as captions, which need a command of their own")
    subtitles = [path for path in found if path.suffix.lower() in SUBTITLE_SUFFIXES]
    texts = {*captions, *subtitles}
    return listing.by_id(path for path in found if path not in texts), subtitles, captions


def _from_videos(
    folder: FeatureFolder, videos: Mapping[str, list[Path]], source: str | Path | None, rate: float
) -> None:
    encoder = SiglipEncoder(source or folder.begun_with(reads_text=False) or DEFAULT_SIGLIP)
    folder.open(encoder.name, rate, videos)
    pending, frames = {}, 0
    for video in progress.track(videos, "Checking"):
        try:
            check_file(path := listing.only(videos[video]))
            if not folder.keeps(video, contents := file_digest(path)):
                frames += clip_count(path, rate)
                pending[video] = path, contents
        except InputError as fault:
            folder.done.report(fault)
    if not pending:
        return
    _logger.info("Videos to encode: %s; frames: %s", f"{len(pending):,}", f"{frames:,}")
    with (
        progress.progress_bar("Encoding", frames, "frames") as advance,
        contextlib.closing(video_tracks(pending.values(), encoder, rate, advance)) as tracks,
    ):
        for video, track in zip(pending, tracks, strict=True):
            if isinstance(track, InputError):
                folder.done.report(track)
            else:
                folder.write(video, track)


def _from_text(
    folder: FeatureFolder,
    transcripts: Mapping[str, Transcript],
    source: str | Path | None,
    rate: float | None,
) -> None:
    if not transcripts:
        return
    if rate is None:
        _logger.warning("without --clip-seconds, the captions are taken to divide each video evenly")
    encoder = SentenceEncoder(source := source or folder.begun_with(reads_text=True) or DEFAULT_TEXT_ENCODER)
    folder.open(name := encoder_name(source, encoder.fingerprint, reads_text=True), rate, transcripts)
    pending = {video: own for video, own in transcripts.items() if not folder.keeps(video, own.fingerprint)}
    all_rows = _text_rows(pending.values(), encoder)
    for (video, own), rows in zip(progress.track(pending.items(), "Encoding"), all_rows, strict=True):
        folder.write(video, Track(video, rows, name, rate, own.duration, own.fingerprint))


def _text_rows(
    transcripts: Iterable[Transcript], encoder: SentenceEncoder
) -> Iterator[Float[np.ndarray, "clips width"]]:
    """The rows of each transcript, in order. A text that recurs is embedded once."""
    remembered: cachetools.LRUCache = cachetools.LRUCache(_REMEMBERED_TEXTS)
    for group in _groups(transcripts):
        texts = dict.fromkeys(cue.text for transcript in group for cue in transcript.cues)
        vectors = {text: remembered[text] for text in texts if text in remembered}
        new = [text for text in texts if text not in vectors]
        vectors.update(zip(new, map(np.array, encoder.embed(new)), strict=True))
        remembered.update(vectors)
        yield from (transcript.rows(vectors, encoder.width) for transcript in group)


def _groups(transcripts: Iterable[Transcript]) -> Iterator[list[Transcript]]:
    group, cues = [], 0
    for transcript in transcripts:
        group.append(transcript)
        if (cues := cues + len(transcript.cues)) >= _CUES_PER_GROUP:
            yield group
            group, cues = [], 0
    yield group
