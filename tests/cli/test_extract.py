import json
import lzma
import shutil

import numpy as np
import pytest
import tokenizers
from safetensors.numpy import save_file

from tcjax.cli import main
from tcjax.data.features import Features
from tcjax.data.features.files import read_track
from tcjax.data.features.folder import FeatureFolder
from tcjax.data.features.transcripts import from_subtitles
from tcjax.errors import InputError
from tcjax.media.timed_text import MOMENTS_MARKS, Cue, srt, webvtt
from tcjax.media.video_writer import write_video
from tcjax.pretrained import extraction
from tcjax.pretrained.sentence_encoder import SentenceEncoder
from tcjax.pretrained.siglip_encoder import SiglipEncoder
from tcjax.pretrained.video_features import video_features


@pytest.fixture(autouse=True)
def _process_settings_stay(monkeypatch):
    monkeypatch.setattr("tcjax.runtime.keep_freed_memory", lambda: None)
    monkeypatch.setattr("tcjax.runtime.use_compilation_cache", lambda: None)


def write_noise(path, seconds, seed=0):
    write_video(
        path, np.random.default_rng(seed).integers(0, 256, (round(10 * seconds), 16, 16, 3), np.uint8), 10
    )


@pytest.fixture
def videos(tmp_path):
    for seed, (name, seconds) in enumerate({"a.mp4": 3.1, "day 2/crème: 1.mp4": 0.4, "z.mp4": 2}.items()):
        write_noise(tmp_path / "videos" / name, seconds, seed)
    return tmp_path / "videos"


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """Random weights for texts of up to six of the words a to e."""
    folder, rng = tmp_path_factory.mktemp("bert"), np.random.default_rng(0)
    sizes = ("vocab_size", "max_position_embeddings", "hidden_size", "intermediate_size")
    config = dict.fromkeys(sizes, 8) | {"num_hidden_layers": 0, "num_attention_heads": 1}
    config |= {"model_type": "bert", "hidden_act": "gelu", "layer_norm_eps": 1e-12}
    (folder / "config.json").write_text(json.dumps(config))
    shapes = {f"{kind}_embeddings.weight": (8, 8) for kind in ("word", "position", "token_type")}
    shapes |= {"LayerNorm.weight": 8, "LayerNorm.bias": 8}
    tensors = {f"embeddings.{name}": rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    vocabulary = {word: index for index, word in enumerate("[]?abcde")}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("[ $A ]", None, [("[", 0), ("]", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture
def extract(tiny_siglip, tmp_path, capsys):
    def run(*arguments, encoder=tiny_siglip, out="out"):
        status = main(
            ["extract", *map(str, arguments), "--encoder", str(encoder), "--out", str(tmp_path / out)]
        )
        printed = capsys.readouterr()
        return status, printed.out.rpartition(": ")[2].strip(), printed.err

    return run


def unit(vector):
    return vector / np.linalg.norm(vector)


def test_a_folder_becomes_features_that_know_their_encoder_rate_and_duration(
    extract, videos, tiny_siglip, tmp_path
):
    assert extract(videos)[:2] == (0, "3 written, 0 up to date, 0 failed")
    features, encoder = Features([tmp_path / "out"]), SiglipEncoder(tiny_siglip)
    assert (features.encoder, features.clip_seconds) == (encoder.name, 0.5)
    for name, file, seconds in (("a", "a.mp4", 3.1), ("crème: 1", "day 2/crème: 1.mp4", 0.4)):
        assert features.video(name).duration == pytest.approx(seconds)
        np.testing.assert_array_equal(
            features.video(name).features, video_features(videos / file, encoder).features
        )
    with pytest.raises(InputError, match=r"records 0\.5 s a row, but clip_seconds is 2"):
        Features([tmp_path / "out"], clip_seconds=2)


def test_an_interrupted_job_resumes(extract, videos, tmp_path, monkeypatch):
    def fail_at_the_second(self, video, track, write=FeatureFolder.write):
        if any(self.path.iterdir()):
            raise KeyboardInterrupt
        write(self, video, track)

    with monkeypatch.context() as patch:
        patch.setattr(FeatureFolder, "write", fail_at_the_second)
        assert extract(videos)[0] == 130
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["a.safetensors"]
    assert extract(videos)[1] == "2 written, 1 up to date, 0 failed"


def test_only_what_changed_is_made_again(extract, videos, tiny_siglip, tmp_path):
    extract(videos)
    moved = shutil.copytree(tiny_siglip, tmp_path / "moved")
    assert (
        extract(shutil.copytree(videos, tmp_path / "copy"), encoder=moved)[1]
        == "0 written, 3 up to date, 0 failed"
    )
    write_noise(videos / "a.mp4", 1)
    (tmp_path / "out" / "z.safetensors").write_bytes(b"damaged")
    assert extract(videos, encoder=moved)[1] == "2 written, 1 up to date, 0 failed"
    features = Features([tmp_path / "out"])
    assert [len(features.video(name).features) for name in ("a", "z", "crème: 1")] == [2, 4, 1]


def test_other_settings_are_not_mixed_in(extract, videos, other_siglip, tmp_path):
    extract(videos)
    for status, _, error in (extract(videos, "--clip-seconds", 1), extract(videos, encoder=other_siglip)):
        assert status == 2
        assert "at 0.5 s a row, and the new features would be" in error
    assert extract(videos, "--clip-seconds", 1, "--overwrite")[1] == "3 written, 0 up to date, 0 failed"
    assert "will be refused" in extract(videos / "z.mp4", "--overwrite", encoder=other_siglip)[2]
    np.save(tmp_path / "out" / "a.npy", np.ones((2, 2)))
    assert "holds other features" in extract(videos, "--overwrite")[2]


def test_broken_files_are_reported_and_the_rest_go_on(extract, videos, tmp_path):
    (videos / "empty.mp4").touch()
    (videos / "gone.mp4").symlink_to(tmp_path / "nowhere")
    (videos / "words\x1b.avi").write_text("not a video")
    shutil.copy(videos / "z.mp4", videos / "z.mov")
    whole = (videos / "a.mp4").read_bytes()
    (videos / "cut.mp4").write_bytes(whole[:-100])
    (videos / "0 zeroed.mp4").write_bytes(whole[:-1500] + bytes(1500))  # found only while decoding
    status, summary, errors = extract(videos)
    assert (status, summary) == (2, "2 written, 0 up to date, 6 failed")
    for cause in (
        "is empty",
        "No such file",
        "not a video",
        "share the id 'z'",
        "cut short",
        "cannot be decoded",
    ):
        assert cause in errors
    assert "\x1b" not in errors
    assert {file.stem for file in (tmp_path / "out").iterdir()} == {"a", "crème: 1"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "absent: No such file"),
        (["nothing"], "no videos or subtitles here"),
        (["videos", "--clip-seconds", "0"], "clip_seconds must be at least"),
        (["videos", "--clip-seconds", "nan"], "clip_seconds must be at least"),
        (["videos", "--text"], "--text found no .srt or .vtt files"),
        (["videos", "a.srt"], "one kind of features"),
        (["videos", "a.jsonl"], "need a command of their own"),
    ],
)
def test_a_mistake_stops_the_command_before_any_work(
    extract, videos, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nothing").mkdir()
    for name in ("a.srt", "a.jsonl"):
        (tmp_path / name).touch()
    status, _, error = extract(*arguments)
    assert status == 2
    assert message in error
    assert not (tmp_path / "out").exists()


def test_subtitles_become_a_track_beside_the_frames(extract, videos, tiny_bert, tmp_path):
    cues = [Cue(0.5, 1.125, "a b"), Cue(1.125, 1.5, "c"), Cue(2.2, 2.2, "d"), Cue(9, 10, "e")]
    (videos / "a.en.vtt").write_text(webvtt(cues))
    (videos / "z.srt").write_text("1\n00:00:02,000 --> 00:00:01,000\nbackwards\n")
    status, summary, errors = extract(videos, "--text", encoder=tiny_bert, out="text")
    assert (status, summary) == (2, "2 written, 0 up to date, 1 failed")
    assert "z.srt: line 2" in errors
    assert "all rows are zeros: 'crème: 1'" in errors
    assert "after the video's end, which are left out: 'a'" in errors

    assert extract(videos)[0] == 0
    video = Features([tmp_path / "out", tmp_path / "text"]).video("a")
    ab, c, d = (unit(tokens.mean(0)) for tokens in SentenceEncoder(tiny_bert).encode(["a b", "c", "d"]))
    silence = np.zeros(8)
    expected = [silence, ab, unit(ab + 3 * c), silence, d, silence, silence]
    np.testing.assert_allclose(video.features[:, 16:], expected, atol=1e-5)


def test_python_goes_on_with_the_encoder_that_a_folder_was_begun_with(videos, tiny_siglip, tmp_path):
    assert extraction.extract(str(videos / "a.mp4"), tmp_path / "out", encoder=tiny_siglip) == (["a"], [], [])
    assert extraction.extract([videos], tmp_path / "out") == (["z", "crème: 1"], ["a"], [])


@pytest.mark.parametrize(
    ("names", "read"),
    [
        (["m.en.sdh.srt"], {"m": "m.en.sdh.srt"}),
        (["m.fr.srt", "m.English.vtt", "m.en.forced.srt"], {"m": "m.English.vtt"}),
        (
            ["trip.nyc.srt", "go.nyc.es-419.srt"],
            {"trip.nyc": "trip.nyc.srt", "go.nyc": "go.nyc.es-419.srt"},
        ),
        (["m.mp4.srt", "m.vtt"], {"m": "m.mp4.srt"}),  # the second holds moments that tcjax found
    ],
)
def test_subtitles_are_named_as_for_a_question(names, read, tmp_path, caplog):
    for name in names:
        mark = MOMENTS_MARKS["vtt"] * (name == "m.vtt")
        (tmp_path / name).write_text(webvtt([Cue(0, 1, name)]) + mark)
    found = from_subtitles([tmp_path / name for name in names], {}, {}, 1, pytest.fail)
    assert {video: own.cues[0].text for video, own in found.items()} == read
    assert all(name in caplog.text for name in set(names) - set(read.values()))


def test_a_query_is_embedded_as_in_bulk(tiny_bert):
    encoder = SentenceEncoder(tiny_bert)
    np.testing.assert_allclose(encoder.embed_query("a b"), encoder.embed(["a b", "c"])[0], atol=1e-5)


def test_subtitles_alone_last_until_a_given_duration_or_their_last_cue(extract, tiny_bert, tmp_path):
    (tmp_path / "a.srt").write_text(srt([Cue(1, 2, "a")]))
    (tmp_path / "lengths.csv").write_text("video,duration\na,5\n")
    assert "the rows end at the last cue" in extract(tmp_path / "a.srt", encoder=tiny_bert)[2]
    assert len(read_track(tmp_path / "out" / "a.safetensors").rows) == 4
    extract(tmp_path / "a.srt", "--durations", tmp_path / "lengths.csv", encoder=tiny_bert)
    assert len(read_track(tmp_path / "out" / "a.safetensors").rows) == 10


def test_each_caption_is_a_row_and_is_embedded_once_and_whole(extract, tiny_bert, tmp_path, monkeypatch):
    def embed(self, texts, embed=SentenceEncoder.embed):
        seen.extend(texts)
        return embed(self, texts)

    seen, long = [], "a a a a a a b c"
    monkeypatch.setattr(SentenceEncoder, "embed", embed)
    monkeypatch.setattr("tcjax.pretrained.extraction._CUES_PER_GROUP", 1)
    records = [
        {"vid": "x_0.0_6.0", "captions": ["a", " ", "b"]},
        {"vid": "../y.mp4", "captions": ["b", long]},
    ]
    (tmp_path / "c.jsonl.xz").write_bytes(lzma.compress("\n".join(map(json.dumps, records)).encode()))
    for summary in ("2 written, 0 up to date, 0 failed", "0 written, 2 up to date, 0 failed"):
        assert extract(tmp_path / "c.jsonl.xz", "--clip-seconds", 2, encoder=tiny_bert)[1] == summary
    assert seen == ["a", "b", long]

    features = Features([tmp_path / "out"])
    a, b, *pieces = SentenceEncoder(tiny_bert).encode(["a", "b", "a a a a a a", "b c"])
    a, b, whole = (unit(tokens.mean(0)) for tokens in (a, b, np.concatenate(pieces)))
    assert features.video("x_0.0_6.0").duration == 6
    np.testing.assert_allclose(features.video("x_0.0_6.0").features, [a, 0 * a, b], atol=1e-5)
    np.testing.assert_allclose(features.video("y").features, [b, whole], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.jsonl", b'{"vid": "a", "captions": ["a"]}\n' * 2, "line 2: the video 'a' appears twice"),
        ("c.jsonl", b'{"vid": "a", "captions": ["a", 3]}', "line 1: 'captions': item 2: expected text"),
        ("c.jsonl", b'{"vid": "..", "captions": ["a"]}', "line 1: 'vid': '..' cannot be the name"),
        ("c.jsonl", b'{"vid": "a", "query": "a"}', "line 1: 'captions' is missing"),
        ("c.jsonl.xz", lzma.compress(b"{}" * 99)[:-9], "not compressed UTF-8 text, or cut short"),
        ("c.jsonl.gz", b"plain", "Not a gzipped file"),
    ],
)
def test_faults_in_a_caption_file_are_placed(extract, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    status, _, error = extract(tmp_path / name)
    assert status == 2
    assert f"{name}: {message}" in error
