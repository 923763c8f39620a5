"""Photometric stereo on rendered surfaces whose normals are known."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import boxwood

Y, X = np.mgrid[1:-1:48j, -1:1:48j]


def ring(count, elevation=50):
    azimuth, up = np.arange(count) * 2 * np.pi / count, np.radians(elevation)
    across = np.cos(up) * np.array([np.cos(azimuth), np.sin(azimuth)])
    return np.column_stack([*across, np.full(count, np.sin(up))])


def normals_of(height):
    down, right = np.gradient(height, 2 / 47)
    vectors = np.dstack([-right, down, np.ones_like(height)])
    return vectors / np.linalg.norm(vectors, axis=2, keepdims=True)


DOME = normals_of(-0.5 * (X**2 + Y**2))


def render(normals, lights, albedo=0.5, gloss=0.0):
    halfway = np.add(lights, (0, 0, 1))
    halfway /= np.linalg.norm(halfway, axis=1, keepdims=True)
    diffuse = np.moveaxis(normals @ lights.T, 2, 0).clip(0)
    return albedo * diffuse + gloss * np.moveaxis(normals @ halfway.T, 2, 0).clip(0) ** 150


def degrees(found, true=DOME):
    return np.degrees(np.arccos((found * true).sum(axis=2).clip(-1, 1))).mean()


def save(images, white=65535, suffix="png"):
    Path("part").mkdir()
    for number, image in enumerate(images, 1):
        levels = (image.clip(0, 1) * white).round().astype(np.min_scalar_type(white))
        Image.fromarray(levels).save(f"part/{number}.{suffix}", quality=98)


NORMALS = "normals", "part", "--lights", "lights.txt", "--out", "out"


@pytest.mark.parametrize("count", [4, 8, 20])
def test_shadows_and_highlights_are_outliers(count):
    lights = ring(count)
    images = render(DOME, lights, gloss=2)
    images[0, :, :12] = 0.01  # a cast shadow
    plain = np.linalg.lstsq(lights, images.reshape(count, -1))[0].T.reshape(DOME.shape)
    surface = boxwood.normals(images, lights)
    assert degrees(surface.normals) < 1
    assert degrees(plain / np.linalg.norm(plain, axis=2, keepdims=True)) > 4
    assert np.median(surface.albedo) == pytest.approx(0.5, rel=0.01)


def test_16_bits_keep_their_precision_and_files_go_in_natural_order(run):
    images = render(DOME, ring(12), albedo=0.004)  # one level of 8 bits
    images[0, :4, :4] = 1
    save(images)
    np.savetxt("lights.txt", ring(12))
    for inputs in ["part"], sorted(map(str, Path("part").iterdir())):
        run("normals", *inputs, *NORMALS[2:])
        assert degrees(np.load("out/normals.npy")) < 0.2
    assert np.median(Image.open("out/albedo.png")) == pytest.approx(0.004 * 65535, abs=2)
    assert np.asarray(Image.open("out/normals.png")) == pytest.approx(127.5 * (DOME + 1), abs=3)


def test_a_jpeg_is_made_linear(run):
    save(render(DOME, ring(6)) ** (1 / 2.2), 255, "jpg")
    assert degrees(boxwood.normals("part", ring(6)).normals) < 1


def test_relief_shows_a_dent_and_not_print():
    dent = normals_of(-0.02 * np.exp(-((X - 0.5) ** 2 + Y**2) / 0.01))
    printed = np.where(np.hypot(X + 0.5, Y) < 0.2, 0.2, 0.8)
    relief = boxwood.normals(render(dent, ring(4), printed), ring(4)).relief().astype(int)
    assert relief[23, 35] < 100
    assert np.abs(relief[:, :18] - 128).max() <= 2


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("# x y z", "{x:.4f}, {y:.4f}, {z:.4f}  # a lamp"),
        ("Rig 2\nlight;z;x;y", "{n};{z:.4f};{x:.4f};{y:.4f}"),
        ("", "[{x:e} {y:e} {z:e}]"),
        ("", "{n}\t{x:.4f}\t{y:.4f}\t{z:.4f}"),
        ("5", "C:\\My scans\\{n}.png {x:.4f} {y:.4f} {z:.4f}"),
        ("azimuth,elevation", "{azimuth},50"),
    ],
)
def test_lights_as_typed(run, header, row):
    save(render(DOME, ring(5)))
    rows = [
        row.format(n=n, x=x, y=y, z=z, azimuth=72 * (n - 1))
        for n, (x, y, z) in enumerate(ring(5), 1)
    ]
    text = "\r\n".join([header, *(rows[::-1] if ".png" in row else rows), ""])
    Path("lights.txt").write_text(text.replace(".", ",") if ";" in row else text, "utf-8-sig")
    assert degrees(boxwood.normals("part", "lights.txt").normals) < 0.1


def test_positions_and_intensities():
    strengths = np.array([[1], [2], [0.5], [1.5]])
    images = render(DOME, ring(4)) * strengths[..., None]
    assert degrees(boxwood.normals(images, np.hstack([300 * ring(4), strengths])).normals) < 0.1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 0 1\n0 0 1\n-1 0 1\n2 0 1", "one plane"),
        ("1 0 1\n0 1 1\n-1 0 1", "3 lights, for 4 images"),
        ("1 0 1\n0 l 1\n-1 0 1\n0 -1 1", "line 2"),
        ("1 0 -1\n0 1 -1\n-1 0 -1\n0 -1 -1", "behind the part"),
        ("0 45\n90 45\n180 45\n270 45", "azimuth elevation"),
        ("1,0,1\n0,1,1\n(1),0,1\n0,(1),1", "line 3: has (1)"),
        ("#REF!,0,1\n0,1,1", "line 1: has #REF!"),
        ("", "no rows"),
    ],
)
def test_bad_lights_are_refused(run, text, message):
    save(render(DOME, ring(4)))
    Path("lights.txt").write_text(text)
    assert message in run(*NORMALS, status=1).stderr
    assert not Path("out").exists()


BUMPS = normals_of(0.1 * np.sin(5 * X + Y) * np.cos(4 * Y))
DENT = normals_of(-0.02 * np.exp(-((X - 0.5) ** 2 + Y**2) / 0.02))


@pytest.mark.parametrize("surface", [BUMPS, DENT], ids=["bumps", "dent"])
@pytest.mark.parametrize("count", [3, 4, 8])
def test_lights_in_a_wrong_order_are_refused_and_rough_ones_are_not(surface, count):
    rng, lights = np.random.default_rng(count), ring(count)
    images = render(surface, lights, gloss=0.3) + rng.normal(0, 0.002, (count, 48, 48))
    swapped = lights[[2, 1, 0, *range(3, count)]]
    for wrong in np.roll(lights, 1, axis=0), swapped, lights[::-1], lights * (1, -1, 1):
        with pytest.raises(boxwood.BoxwoodError, match="rows seem"):
            boxwood.normals(images, wrong)
    rough = lights + rng.normal(0, 0.03, lights.shape)
    assert degrees(boxwood.normals(images, rough).normals, surface) < 6


def test_the_bunny_fits_its_own_lights_only(shared_data):
    data = np.load(shared_data / "photometric_bunny/bunny_specular.npz")
    images, lights, mask = data["images"][::4].astype(float), data["lights"][::4], data["mask"]
    found = boxwood.normals(images, lights).normals
    assert degrees(found[mask][None], data["normals"][mask][None]) < 4.1
    for wrong in np.roll(lights, 1, axis=0), np.random.default_rng(0).permutation(lights):
        with pytest.raises(boxwood.BoxwoodError, match="rows seem"):
            boxwood.normals(images, wrong)


@pytest.mark.parametrize(("count", "status"), [(3, 1), (4, 1), (6, 0)])
def test_a_dead_lamp_is_left_out_if_enough_remain(run, count, status):
    images = render(DOME, ring(count))
    images[1] = 0.06  # stray light
    save(images)
    np.savetxt("lights.txt", ring(count))
    assert "2.png: far darker" in run(*NORMALS, status=status).stderr
    assert not Path("out").exists() if status else degrees(np.load("out/normals.npy")) < 0.1


def test_outputs_replace_only_their_own_kind(run):
    save(render(DOME, ring(4)))
    np.savetxt("lights.txt", ring(4))
    for _ in range(2):
        run(*NORMALS[:-1], "part/out", "--name", "../a")
    assert len(list(Path("part/out/relief").iterdir())) == 1
    Path("out").mkdir()
    np.save("out/normals.npy", DOME)
    assert "--force" in run(*NORMALS, status=1).stderr
    shutil.rmtree("part/out")
    Image.new("L", (9, 9)).save("part/4.png")
    assert "9 x 9" in run(*NORMALS, "--force", status=1).stderr
