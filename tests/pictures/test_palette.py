import numpy as np
import pytest

from ferrule.pictures.palette import PALETTE, spaced_shades

# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
SIGHT = {
    "usual": np.eye(3),
    "protan": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deutan": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritan": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])


@pytest.mark.parametrize("sight", SIGHT)
def test_colours_stay_apart_in_cielab(sight):
    rgb = np.array([list(bytes.fromhex(color[1:])) for color in (*PALETTE, "#ffffff")]) / 255
    linear = np.where(rgb < 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    xyz = (linear @ np.transpose(SIGHT[sight])).clip(0, 1) @ TO_XYZ.T / TO_XYZ.sum(axis=1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116).T
    lab = np.c_[116 * y, 500 * (x - y), 200 * (y - z)]
    apart = np.linalg.norm(lab[:, None] - lab, axis=2)
    assert apart[np.triu_indices(len(lab), 1)].min() > 15


def test_clusters_that_touch_differ_in_colour():
    places = np.random.default_rng(0).permutation(np.argwhere(np.ones((8, 8))))
    shades = spaced_shades(places)
    touching = np.abs(places[:, None] - places).max(axis=2) == 1
    assert not (touching & (shades[:, None] == shades)).any()
