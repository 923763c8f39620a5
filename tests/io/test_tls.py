import re
import shutil
import ssl
import subprocess
import traceback

import pytest
from videos import PASSWORD, camera_server, greys, number_of, write_video

from boxwood import read_video
from boxwood.errors import CertificateError, PictureError, UsageError

FRAMES = greys(40)
both_schemes = pytest.mark.parametrize("scheme", ["https", "rtsps"])


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder, paths = tmp_path_factory.mktemp("certificates"), {}

    def make(name, names=None, *options):
        path = paths[name] = folder / f"{name}.pem"
        command = ["openssl", "req", "-x509", "-nodes", "-subj", f"/CN={name}", "-out", path]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", *options]
        command += ["-keyout", path.with_suffix(".key")]
        if names:
            command += [
                "-addext",
                f"subjectAltName={names}",
                "-addext",
                "basicConstraints=CA:FALSE",
            ]
        subprocess.run(command, check=True, capture_output=True)

    make("authority")
    signed = "-CA", paths["authority"], "-CAkey", folder / "authority.key"
    make("signed", "IP:127.0.0.1", *signed)
    make("misnamed", "DNS:other.invalid", *signed)
    make("self-signed", "IP:127.0.0.1")
    make("factory", "IP:192.0.2.64")
    make("serial-1234")
    key = shutil.copy(folder / "factory.key", folder / "expired.key")
    paths["expired"] = folder / "expired.pem"
    command = ["openssl", "x509", "-in", paths["factory"], "-signkey", key, "-days", "-1"]
    subprocess.run([*command, "-out", paths["expired"]], check=True, capture_output=True)
    return paths


@pytest.fixture(autouse=True)
def system_authority(certificates, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates["authority"]))


def first_frame(url):
    with read_video(url) as video:
        frame = next(iter(video))
    assert number_of(frame.read()) == frame.number % len(FRAMES)
    return frame


def refusal(url):
    with pytest.raises(CertificateError) as caught:
        list(read_video(url, stop=1000))
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


def hls_files(folder, **options):
    def short_groups(stream):
        stream.codec_context.gop_size = 10

    options |= {"hls_time": "0.4", "hls_playlist_type": "vod"}
    write_video(folder / "a.m3u8", FRAMES, prepare=short_groups, **options)
    return {f"/hls/{path.name}": path.read_bytes() for path in folder.iterdir()}


@both_schemes
def test_a_server_that_the_system_trusts_is_read(certificates, scheme):
    with camera_server(FRAMES, certificate=certificates["signed"]) as server:
        assert first_frame(server.url(scheme))


@pytest.mark.parametrize("scheme", ["https", "rtsps", "rtmps"])
@pytest.mark.parametrize(
    ("name", "cause"), [("self-signed", "self.signed"), ("misnamed", "mismatch")]
)
def test_any_other_server_gets_no_request(certificates, scheme, name, cause):
    with camera_server(FRAMES, certificate=certificates[name]) as server:
        message = refusal(server.url(scheme))
    assert re.search(f"certificate of 127.0.0.1 is not trusted .*{cause}.*#certificate=", message)
    assert not server.requests


def test_a_system_without_authorities_still_verifies(certificates, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "missing.pem")
    with camera_server(FRAMES, certificate=certificates["signed"]) as server:
        assert "not trusted" in refusal(server.url("https"))


@both_schemes
@pytest.mark.parametrize("name", ["self-signed", "factory", "serial-1234", "misnamed"])
def test_a_cameras_own_certificate_is_trusted_whatever_it_names(certificates, scheme, name):
    with camera_server(FRAMES, certificate=certificates[name]) as server:
        assert first_frame(f"{server.url(scheme)}#certificate={certificates[name]}")
    assert "certificate" not in "".join(server.requests)


@both_schemes
@pytest.mark.parametrize(
    ("given", "shown"),
    [("factory", "self-signed"), ("factory", "signed"), ("authority", "misnamed")],
)
def test_a_given_certificate_vouches_for_no_other(certificates, scheme, given, shown):
    with camera_server(FRAMES, certificate=certificates[shown]) as server:
        refusal(f"{server.url(scheme)}#certificate={certificates[given]}")
    assert not server.requests


@both_schemes
def test_an_expired_certificate_is_named(certificates, scheme):
    with camera_server(FRAMES, certificate=certificates["expired"]) as server:
        message = refusal(f"{server.url(scheme)}#certificate={certificates['expired']}")
    assert re.search("has expired.*Renew it", message)
    assert not server.requests


def test_the_command_line_takes_a_certificate(certificates, run, tmp_path):
    saved = tmp_path / "front @ door.pem"
    saved.write_bytes(
        b"\xef\xbb\xbf" + certificates["factory"].read_bytes().replace(b"\n", b"\r\n")
    )
    options = "--model", "people", "--frames", ":3", "--json"
    with camera_server(FRAMES, certificate=certificates["factory"]) as server:
        assert "not trusted" in run("detect", server.url("rtsps"), *options, status=1).output
        result = run("detect", f"{server.url('rtsps')}#certificate={saved.name}", *options)
    assert f"rtsps://127.0.0.1:{server.server_address[1]}/live: live." in result.output


def test_a_certificate_that_cannot_be_used_is_refused_unopened(certificates, tmp_path):
    der = tmp_path / "camera.cer"
    der.write_bytes(ssl.PEM_cert_to_DER_cert(certificates["factory"].read_text()))
    with camera_server(FRAMES, certificate=certificates["factory"]) as server:
        for scheme, path, cause in [
            ("rtsps", der, "PEM format"),
            ("rtsps", tmp_path / "missing.pem", "cannot be read"),
            ("rtsp", certificates["factory"], "not encrypted"),
        ]:
            with pytest.raises(UsageError, match=cause):
                read_video(f"{server.url(scheme)}#certificate={path}")


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_an_http_redirect_is_verified(certificates, scheme):
    with (
        camera_server([], certificate=scheme == "https" and certificates["signed"]) as front,
        camera_server(FRAMES, certificate=certificates["signed"]) as known,
        camera_server(FRAMES, certificate=certificates["self-signed"]) as unknown,
    ):
        front.redirects["/live"] = known.url("https")
        assert first_frame(front.url(scheme))
        front.redirects["/live"] = unknown.url("https").replace(f"admin:{PASSWORD}@", "")
        assert "redirects to is not trusted" in refusal(front.url(scheme))
    assert not unknown.requests


@pytest.mark.parametrize("scheme", ["rtsp", "rtsps"])
def test_an_rtsp_redirect_reaches_no_unverified_server(certificates, scheme):
    with (
        camera_server([], certificate=certificates["signed"]) as front,
        camera_server(FRAMES, certificate=scheme == "rtsps" and certificates["factory"]) as other,
    ):
        front.redirects["/live"] = other.url(scheme)
        with pytest.raises(PictureError):
            read_video(front.url("rtsps"))
    assert not other.requests


@both_schemes
def test_a_certificate_that_changes_ends_a_live_run(certificates, scheme):
    with camera_server(FRAMES, certificate=certificates["signed"]) as server:
        video = read_video(server.url(scheme), stop=200)
        server.certificate, server.requests = certificates["self-signed"], []
        with pytest.raises(CertificateError):
            list(video)
    assert not server.requests


@pytest.mark.parametrize(
    "options",
    [{}, {"hls_segment_type": "fmp4"}, {"hls_flags": "single_file"}, {"hls_enc": "1"}],
    ids=["ts", "fmp4", "byte ranges", "encrypted"],
)
def test_hls_is_read_whole(certificates, tmp_path, options):
    with camera_server([], certificate=certificates["factory"]) as server:
        server.files = hls_files(tmp_path, **options)
        server.wants_password = "hls_flags" not in options  # FFmpeg 8 forgets a range after a 401
        playlist = server.files["/hls/a.m3u8"]
        server.files["/hls/a.m3u8"] = playlist.replace(bytes(tmp_path), b"/hls")  # the key's URL
        server.redirects["/live.m3u8"] = "/hls/a.m3u8"
        url = server.url("https", "/live.m3u8")
        frames = read_video(f"{url}#certificate={certificates['factory']}")
        assert [number_of(frame.read()) for frame in frames] == list(range(40))


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("segment", ["a0.ts", "a3.ts"])
def test_hls_segments_are_verified(certificates, tmp_path, scheme, segment):
    with (
        camera_server([], certificate=scheme == "https" and certificates["signed"]) as server,
        camera_server([], certificate=certificates["self-signed"]) as unknown,
    ):
        server.files = unknown.files = hls_files(tmp_path)
        elsewhere = unknown.url("https", f"/hls/{segment}")
        playlist = server.files["/hls/a.m3u8"].decode()
        server.files["/hls/a.m3u8"] = playlist.replace(segment, elsewhere).encode()
        assert "not trusted" in refusal(server.url(scheme, "/hls/a.m3u8"))
    assert not unknown.requests


def test_a_lost_hls_segment_is_reported(tmp_path):
    frames = []
    with camera_server([]) as server:
        server.files = hls_files(tmp_path)
        server.redirects["/hls/a2.ts"] = "/hls/a2.ts"
        with pytest.raises(PictureError, match="is damaged after frame"):
            frames.extend(read_video(server.url("http", "/hls/a.m3u8")))
    assert [number_of(frame.read()) for frame in frames] == [*range(20), *range(30, 40)]


def test_other_playlists_are_not_followed(certificates):
    with (
        camera_server(
            [], b"ffconcat version 1.0\nfile a.ts\n", True, certificates["signed"]
        ) as server,
        pytest.raises(PictureError, match="is a playlist"),
    ):
        read_video(server.url("https"))
    assert "a.ts" not in "".join(server.requests)
