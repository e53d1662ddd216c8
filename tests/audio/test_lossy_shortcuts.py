"""The faster ways through lossy files give the samples of a plain pass, and leave hashes as they were."""

import io
import platform
import subprocess

import av
import numpy as np
import pytest
import soundfile
import xxhash
from support import program, python, require, shared, write_jsonl

import audiolake as al
from audiolake.audio.codecs import containers, landmarks, mp3, ogg, sound_files
from audiolake.audio.decode import Decoder
from audiolake.audio.encode import encode
from audiolake.audio.native import core
from audiolake.audio.probe import probe
from audiolake.base import cache
from audiolake.base.errors import AudioError
from audiolake.base.files.blob import Blob, FileBlob

pytestmark = pytest.mark.slow

MP3 = "-write_xing 0 -compression_level 9"
OPUS = "-compression_level 0"
GAPS = "-af asetpts=PTS+floor(T/2)*0.3/TB"
# Each file's name, and ffmpeg's options for it.
SHORT = {
    "vbr-8000.mp3": f"-t 1 {MP3} -ar 8000 -q:a 4",
    "stereo-11025.mp3": f"-t 1 {MP3} -ar 11025 -ac 2 -id3v2_version 0",
    "tagged-24000.mp3": f"-t 1 {MP3} -ar 24000 -write_id3v1 1 -metadata title=one",
    "vbr-44100.mp3": f"-t 1 {MP3} -ar 44100 -ac 2 -q:a 2",
    "mono-48000.mp3": f"-t 1 {MP3} -ar 48000",
}
LONG = {
    "vbr.mp3": f"{MP3} -q:a 5",
    "thin.mp3": f"{MP3} -ar 24000 -ac 2 -b:a 8k",
    "music.webm": f"{OPUS} -b:a 64k -cluster_time_limit 700",
    "speech.webm": f"{OPUS} -b:a 14k -application voip",
    "gaps.webm": f"{OPUS} -b:a 64k {GAPS}",
    "live.webm": "-c:a libvorbis -live 1 -cluster_time_limit 700",
}
OGGS = {
    "narrow.opus": f"-t 1.5 {OPUS} -ar 8000 -b:a 8k -frame_duration 60",
    "speech.opus": f"-t 1.501 {OPUS} -b:a 20k -application voip",
    "hybrid.opus": f"-t 1.5 {OPUS} -ar 48000 -ac 2 -b:a 28k -application voip -page_duration 20000",
    "rich.opus": f"-t 1.5 {OPUS} -ar 24000 -ac 2 -b:a 500k -page_duration 2000000",
}
OTHERS = {
    "late.opus": f"-t 1.5 {OPUS} -output_ts_offset 0.1",
    "gaps.opus": f"-t 3 {OPUS} {GAPS}",
    "three.opus": f"-t 0.5 {OPUS} -ac 3 -mapping_family 255",
    "loud.mp3": f"-t 1 {MP3} -af volume=100,aformat=s16 -b:a 160k",
    "xing.mp3": "-t 1 -compression_level 9",
    "late.webm": f"-t 1.5 {OPUS} -output_ts_offset 5",
    "indexed.mp3": "-compression_level 9",
    "noisy.mka": "-c:a aac -b:a 16k -aac_coder fast",
    "stereo.m4a": "-t 0.3 -ac 2",
    "surround.m4a": "-t 0.3 -ac 8",
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    paths = sorted(shared("data/librispeech").rglob("*.flac"))[:3]
    speech = np.resize(np.concatenate([soundfile.read(path)[0] for path in paths]), 9 * 16000)
    speech[80_000:96_000] = 0
    soundfile.write(folder / "source.wav", speech, 16000)
    command = [program("ffmpeg"), "-v", "error", "-i", "source.wav"]
    for name, options in (SHORT | LONG | OGGS | OTHERS).items():
        command += [*options.split(), name]
    subprocess.run(command, cwd=folder, check=True)
    return folder


@pytest.fixture(autouse=True)
def early_landmarks(monkeypatch):
    monkeypatch.setattr(landmarks, "MIN_START", 2)
    monkeypatch.setattr(containers, "BLOCK_SAMPLES", 5000)


def by_ffmpeg(data):
    """Return (frames, channels) from one plain pass of PyAV, which is how audiolake 0.1 decodes these."""
    with av.open(io.BytesIO(data)) as container:
        return np.concatenate([sound.to_ndarray().T for sound in container.decode(audio=0)])


def read(blob, total_frames, start=0, frames=None, **options):
    decoder = Decoder(blob, total_frames)
    out = np.empty((frames or total_frames, decoder.channels), np.float32)
    return out[: decoder.read_into(out, start, **options)]


def assert_close(samples, expected):
    assert samples.shape == expected.shape
    assert abs(samples - expected).max() <= 1e-5


@pytest.fixture
def decoded_frames(monkeypatch):
    """Grows by the length of each packet that PyAV decodes."""
    lengths, packets, sounds = [], containers.Track.packets, containers.Track.sounds

    def counted_packets(track, first_byte=0):
        for packet, own in packets(track, first_byte):
            lengths.extend(sound.samples for sound in own)
            yield packet, own

    def counted_sounds(track):
        for sound in sounds(track):
            if track.format != "mp3":  # whose sounds come from `packets`
                lengths.append(sound.samples)
            yield sound

    monkeypatch.setattr(containers.Track, "packets", counted_packets)
    monkeypatch.setattr(containers.Track, "sounds", counted_sounds)
    return lengths


@pytest.fixture(params=["the system's", "libsndfile's"])
def each_mpg123(request, monkeypatch):
    require(core and core.HAS_LIBMPG123, "the native core and the system's libmpg123")
    if request.param == "libsndfile's":
        monkeypatch.setattr(core, "HAS_LIBMPG123", 0)


@pytest.mark.parametrize("name", SHORT)
def test_a_plain_mp3_is_decoded_in_one_call_to_the_samples_of_ffmpeg(made, name, decoded_frames, each_mpg123):
    data = (made / name).read_bytes()
    expected = by_ffmpeg(data)
    assert_close(read(Blob(data), len(expected)), expected)
    assert_close(read(Blob(data), len(expected), 3001, 700), expected[3001:3701])
    assert not decoded_frames
    np.testing.assert_array_equal(read(Blob(data), len(expected), exact=True), expected)
    assert_close(read(Blob(data), len(expected), len(expected) - 5, 700), expected[-5:])


def test_odd_mp3s_keep_the_samples_of_a_plain_pass(made, each_mpg123):
    plain, tagged, xing = (
        (made / name).read_bytes() for name in ("stereo-11025.mp3", "tagged-24000.mp3", "xing.mp3")
    )
    offsets = mp3.walk(Blob(plain), 0, 11025)
    uncounted = bytearray(xing)
    uncounted[xing.index(b"Info") + 7] &= ~1
    loud = (made / "loud.mp3").read_bytes()
    for data in (plain[offsets[5] :], plain[: offsets[1] * 2], plain * 2, tagged * 2, bytes(uncounted), loud):
        expected = np.concatenate(list(Decoder(Blob(data)).blocks()))
        assert_close(read(Blob(data), len(expected)), expected)


@pytest.mark.parametrize("rate, channels", [(8000, 1), (22050, 2), (44100, 1), (48000, 2)])
def test_an_mp3_with_a_xing_header_keeps_the_samples_of_libsndfile(rate, channels, monkeypatch):
    require(core and core.HAS_LIBMPG123, "the native core and the system's libmpg123")
    file = io.BytesIO()
    soundfile.write(file, np.random.default_rng(0).uniform(-1, 1, (9001, channels)), rate, format="MP3")
    blob = Blob(file.getvalue())
    expected = read(blob, 9001, exact=True)
    assert_close(read(blob, 9002), expected)  # a manifest's length may be a little off
    assert_close(read(blob, 9001, 5000, 100), expected[5000:5100])
    monkeypatch.delattr(sound_files, "opened")
    assert_close(read(blob, 9001), expected)


def test_the_core_takes_an_mp3_only_if_it_ends_with_a_frame_and_has_the_length_given(made):
    require(core, "the native core")
    data = (made / "stereo-11025.mp3").read_bytes()
    offsets = mp3.walk(Blob(data), 0, 11025)
    taken = [
        (size, count)
        for size in range(offsets[4] + 1)
        for count in range(6)
        if core.open_mp3(data[:size], 576 * count)
    ]
    assert taken == [(offsets[count], count) for count in (2, 3, 4)]


def test_damage_that_ffmpeg_notices_in_an_mp3_stays_an_error(made):
    data = (made / "vbr-44100.mp3").read_bytes()
    frames = probe(Blob(data)).frames
    frame = mp3.walk(Blob(data), data.index(b"\xff\xfb"), 44100)[9]
    outcomes = set()
    for place in range(frame, frame + 36):  # its header and side information
        for value in (0x00, 0x41, 0xFF):
            damaged = Blob(data[:place] + bytes([value]) + data[place + 1 :])
            lengths = []
            for exact in (True, False):
                try:
                    lengths.append(len(read(damaged, frames, frames=12 * 1152, exact=exact)))
                except AudioError:
                    lengths.append(None)
            assert lengths[0] == lengths[1], (place - frame, value)
            outcomes.add(lengths[0])
    assert {None, 12 * 1152} <= outcomes
    assert len(read(Blob(data[:frame]), frames)) == 9 * 1152


@pytest.mark.parametrize("name", [*LONG, "noisy.mka"])
def test_a_late_span_has_the_samples_of_a_pass_from_the_start(made, name, decoded_frames):
    data = (made / name).read_bytes()
    expected = by_ffmpeg(data)
    total = len(expected)
    on_disk = FileBlob(str(made / name), 0, len(data))
    for blob in (Blob(data), on_disk):
        for start in (total // 3, total * 6 // 10, total * 2 // 3, total - 9000, total - 10):
            assert_close(read(blob, total, start, 8000), expected[start : start + 8000])

    decoded_frames.clear()
    read(on_disk, total, total - 9000, 100)
    if name == "noisy.mka":  # AAC's noise depends on all that came before
        assert sum(decoded_frames) > total - 9000
    else:
        assert sum(decoded_frames) < total * 0.6


def ingest_late_segment(source, store, **options):
    row = {"id": "late", "audio_filepath": str(source), "offset": 8, "duration": 0.5}
    return al.ingest(write_jsonl(store.with_suffix(".json"), [row]), store, jobs=1, **options)


@pytest.fixture
def small_files_are_long(monkeypatch, tmp_path):
    monkeypatch.setattr(landmarks, "MIN_BYTES", 0)
    monkeypatch.setenv("AUDIOLAKE_CACHE", str(tmp_path / "cache"))


@pytest.mark.usefixtures("small_files_are_long")
@pytest.mark.parametrize(("link", "is_read_whole"), [(False, True), (False, False), (True, False)])
@pytest.mark.parametrize("name", ["vbr.mp3", "music.webm", "speech.webm", "live.webm", "noisy.mka"])
def test_the_first_late_read_uses_what_the_ingest_counted(
    made, name, link, is_read_whole, tmp_path, monkeypatch, decoded_frames
):
    if not is_read_whole:
        for module in ("base.files.blob", "store.shards"):
            monkeypatch.setattr(f"audiolake.{module}.BLOCK", 2048)
        for module in ("store.clips", "store.shards"):
            monkeypatch.setattr(f"audiolake.{module}.LARGE", 4096)
    expected = by_ffmpeg((made / name).read_bytes())
    ds = ingest_late_segment(made / name, tmp_path / "store", link=link)
    (audio,) = ds["audio"].to_list()
    assert audio["total_frames"] == len(expected)

    decoded_frames.clear()
    assert_close(ds[0]["audio"], expected[audio["start"] :][: audio["frames"], 0])
    assert (sum(decoded_frames) < 0.6 * len(expected)) == (name != "noisy.mka")


@pytest.mark.usefixtures("small_files_are_long")
def test_only_an_ingest_that_keeps_a_long_file_leaves_landmarks(made, tmp_path):
    ingest_late_segment(made / "music.webm", tmp_path / "coded", codec="flac")
    al.ingest(made / "mono-48000.mp3", tmp_path / "short")
    assert not list(landmarks.ingest_cache().folder.iterdir())


@pytest.mark.usefixtures("small_files_are_long")
def test_damaged_landmarks_of_an_ingest_do_not_move_a_late_span(made, tmp_path):
    ds = ingest_late_segment(made / "music.webm", tmp_path / "store")
    expected = by_ffmpeg((made / "music.webm").read_bytes())[8 * 48000 :][:24000, 0]
    (entry,) = landmarks.ingest_cache().folder.iterdir()
    numbers = np.fromfile(entry, np.int64)
    numbers[1::4] += 1  # each landmark's frame
    numbers.tofile(entry)
    assert_close(ds[0]["audio"], expected)


def test_a_late_span_of_joined_mp3s_counts_what_a_pass_counts(made):
    data = b"".join((made / name).read_bytes() for name in ("vbr.mp3", "xing.mp3", "vbr.mp3"))
    expected = np.concatenate(list(Decoder(Blob(data)).blocks()))
    for start in range(8 * 16000, 12 * 16000, 7001):
        assert_close(read(Blob(data), len(expected), start, 9000), expected[start : start + 9000])


def test_a_span_after_damage_is_refused_and_one_before_it_is_read(made):
    data = (made / "vbr.mp3").read_bytes()
    expected = by_ffmpeg(data)
    place = int(mp3.walk(Blob(data), data.index(b"\xff\xf3"), 16000)[200])  # at 7.2 s
    damaged = Blob(data[:place] + b"junk" * 100 + data[place:])
    assert_close(read(damaged, len(expected), 100_000, 500), expected[100_000:100_500])
    with pytest.raises(AudioError, match="damaged"):
        read(damaged, len(expected), 135_000, 500)


def test_landmarks_are_not_trusted_for_another_file(made, monkeypatch):
    monkeypatch.setattr(Blob, "cache_key", lambda blob: "the-same")
    for name in ("music.webm", "gaps.webm", "speech.webm"):
        data = (made / name).read_bytes()
        expected = by_ffmpeg(data)
        assert_close(read(Blob(data), len(expected), 400_000, 500), expected[400_000:400_500])


@pytest.mark.parametrize("name", ["music.webm", "vbr.mp3", "indexed.mp3"])
def test_a_damaged_cache_does_not_move_a_late_span(made, name, tmp_path, monkeypatch):
    monkeypatch.setenv("AUDIOLAKE_CACHE", str(tmp_path))
    blob = FileBlob(str(made / name), 0, (made / name).stat().st_size)
    total = probe(blob).frames
    expected = read(blob, total, exact=True)[-9000:-8000]
    assert_close(read(blob, total, total - 9000, 1000), expected)
    (entry,) = cache.default_folder().iterdir()
    numbers = np.fromfile(entry, np.int64)
    for field in range(4):
        damaged = numbers.copy()
        damaged[field::4] ^= 64
        damaged.tofile(entry)
        assert_close(read(blob, total, total - 9000, 1000), expected)


def test_a_track_stays_open_for_threads_that_outlive_the_program(made):
    code = """
import atexit, sys
atexit.register(lambda: print(len(next(track.blocks())) > 0))  # the first to be registered runs last
from audiolake.audio.codecs.containers import Blob, Track
track = Track(Blob(open(sys.argv[1], "rb").read()), "webm")
"""
    assert python(code, made / "music.webm") == "True\n"


@pytest.mark.usefixtures("small_files_are_long")
@pytest.mark.parametrize("finds_landmarks", [False, True])
def test_a_webm_whose_times_start_late_is_refused_only_if_it_is_cut(made, finds_landmarks):
    landmark_cache = landmarks.ingest_cache() if finds_landmarks else None
    data = (made / "late.webm").read_bytes()
    assert probe(Blob(data), landmark_cache).frames == len(by_ffmpeg(data))
    with pytest.raises(AudioError, match="cut short"):
        probe(Blob(data[: len(data) // 2]), landmark_cache)


def test_eight_channels_keep_their_samples(made):
    command = ["ffmpeg", "-v", "error", "-i", made / "surround.m4a", "-f", "f32le", "-"]
    expected = np.frombuffer(subprocess.check_output(command), np.float32).reshape(-1, 8)[:4000]
    assert_close(read(Blob((made / "surround.m4a").read_bytes()), None, 0, 4000), expected)


def test_aac_whose_header_has_too_few_channels_is_read_as_ffmpeg_reads_it(made):
    """HE-AAC's header may differ from its sound in the same way, but ffmpeg cannot make such a file."""
    data = (made / "stereo.m4a").read_bytes()
    stereo, mono = b"\x14\x10\x56\xe5", b"\x14\x08\x56\xe5"  # AAC-LC at 16 kHz
    assert data.count(stereo) == 1
    for file in (data, data.replace(stereo, mono)):
        expected = by_ffmpeg(file)
        assert expected.shape[1] == 2
        np.testing.assert_array_equal(read(Blob(file), len(expected)), expected)


def outcome(data, frames, **options):
    try:
        return read(Blob(data), frames, **options).tolist()
    except AudioError as error:
        return str(error)


@pytest.mark.parametrize("name", OGGS)
def test_the_systems_libopus_gives_the_samples_of_libsndfile(made, name, monkeypatch):
    require(core and core.HAS_LIBOPUS, "the native core and the system's libopus")
    expected = soundfile.read(made / name, dtype="float32", always_2d=True)[0]
    blob = Blob((made / name).read_bytes())
    np.testing.assert_array_equal(read(blob, len(expected), exact=True), expected)
    monkeypatch.delattr(sound_files, "opened")
    assert_close(read(blob, len(expected)), expected)


def test_odd_and_damaged_opus_files_are_left_to_libsndfile(made):
    data = (made / "speech.opus").read_bytes()
    frames = probe(Blob(data)).frames
    odd = [(data[:-1], frames), (data * 2, frames * 2), (data, frames + 1)]
    odd += [(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], frames) for at in range(0, len(data), 97)]
    for name in ("late.opus", "gaps.opus", "three.opus"):
        other = (made / name).read_bytes()
        odd.append((other, soundfile.info(made / name).frames))
    for at, change in [(16, b"\0\1"), (12, (44100).to_bytes(4, "little")), (10, b"\x39")]:  # gain, rate, skip
        file = io.BytesIO(data[: 28 + at] + change + data[28 + at + len(change) :])
        ogg.fix_serial_number(file)  # and with it the CRCs
        odd.append((file.getvalue(), probe(Blob(file.getvalue())).frames))
    for file, total in odd:
        assert outcome(file, total) == outcome(file, total, exact=True)


def test_opus_packets_that_are_wrong_under_right_crcs_are_taken_only_if_libsndfile_takes_them():
    """Their samples are not compared, since each version of libopus makes other noise of them."""
    require(core and core.HAS_LIBOPUS, "the native core and the system's libopus")
    random = np.random.default_rng(0)
    data = encode(random.normal(0, 0.1, 1600), 16000, "opus")
    page = data.rindex(b"OggS")
    at = page + 27 + data[page + 26] + data[page + 27]  # the second packet
    taken = set()
    for byte in range(256):  # which says how long the packet is, and how it is coded
        file = io.BytesIO(data[:at] + bytes([byte]) + data[at + 1 :])
        ogg.fix_serial_number(file)  # and with it the CRCs
        out = np.full(1700, 7, np.float32)
        is_taken = core.decode_opus(file.getvalue(), 1600, out[:1600])
        assert (out[1600:] == 7).all()
        if is_taken:
            assert len(read(Blob(file.getvalue()), 1600, exact=True)) == 1600
        taken.add(is_taken)
    assert taken == {True, False}


def release_hash(samples, rate):
    return xxhash.xxh3_128_hexdigest(b"%d 1 " % rate + (samples + np.float32(0)).tobytes())


def test_the_hash_of_a_late_segment_is_that_of_a_pass_from_the_start(made, tmp_path):
    expected = by_ffmpeg((made / "speech.webm").read_bytes())
    pieces = al.ingest(made / "speech.webm", tmp_path / "store", jobs=1).cut(1).measure("audio_hash", jobs=1)
    start = 0
    for row in pieces:
        end = start + len(row["audio"])
        assert row["audio_hash"] == release_hash(expected[start:end], 48000)
        start = end
    assert start == len(expected)


# What audiolake 0.1 measured for these clips of Common Voice, on x86-64.
RELEASED_HASHES = {
    "common_voice_tw_34745954": "89e36d04fa59518cb9c88f16b6effabe",
    "common_voice_tw_34997393": "2b0e18049ac0a586e5aa559d3b2bedab",
}


def test_common_voice_keeps_its_hashes_and_its_samples(tmp_path):
    (tmp_path / "in").mkdir()
    for name in RELEASED_HASHES:
        (tmp_path / f"in/{name}.mp3").symlink_to(shared(f"data/common-voice/tw/clips/{name}.mp3"))
    for row in al.ingest(tmp_path / "in", tmp_path / "store", jobs=1).measure("audio_hash", jobs=1):
        expected = by_ffmpeg((tmp_path / f"in/{row['id']}.mp3").read_bytes())
        assert_close(row["audio"], expected[:, 0])
        assert row["audio_hash"] == release_hash(expected, 32000)
        if platform.machine() == "x86_64":
            assert row["audio_hash"] == RELEASED_HASHES[row["id"]]
