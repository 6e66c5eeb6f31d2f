import re

import numpy as np
import pytest
import soundfile
from PIL import Image

import alohac
from alohac.data import Input, load_data
from alohac.ir.types import TensorType

VECTOR, IMAGE, SOUND = ([Input("in", TensorType(shape))] for shape in ((1, 3), (1, 3, 2, 4), (1, 5)))
VALUES = [[1.5, -2, 3], [4, 5, 6.25]]
PIXELS = np.arange(24, dtype=np.uint8).reshape(2, 4, 3) * 10


def read(path, inputs):
    data = load_data(path, inputs)
    return np.array([x[0] for (x,) in data]).tolist(), None if data.labels is None else data.labels.tolist()


def described(folder, text):
    (folder / "data.yaml").write_text(text)
    return folder / "data.yaml"


@pytest.mark.parametrize(
    "save",
    [
        lambda path: np.savez(path, x=VALUES, y=[1, 0]),
        lambda path: np.savez_compressed(path, **{"in": np.array(VALUES, ">f4")[:, None], "y": [1, 0], "other": 1}),
        lambda path: np.savez(path, x=np.asfortranarray(VALUES), y=[1, 0]),
    ],
)
def test_archives(save, tmp_path):
    save(tmp_path / "d.npz")
    assert read(tmp_path / "d.npz", VECTOR) == (VALUES, [1, 0])
    assert [x.tolist() for (x,) in load_data(tmp_path / "d.npz", VECTOR).select([1])] == [VALUES[1:]]


def test_a_plain_array_on_disk_or_in_memory(tmp_path):
    np.save(tmp_path / "d.npy", VALUES)
    assert read(tmp_path / "d.npy", VECTOR) == read(VALUES, VECTOR) == (VALUES, None)


@pytest.mark.parametrize(
    ("arrays", "inputs", "message"),
    [
        ({"x": np.zeros((2, 4))}, VECTOR, r"shape \[4\], but input 'in' is \[1, 3\]"),
        ({"x": np.zeros((5, 2, 4, 3))}, IMAGE, "look channels-last, but the model takes channels-first"),
        ({"x": np.zeros((3, 2, 4))}, IMAGE, "the first axis must count the samples"),
        ({"x": np.zeros((0, 3))}, VECTOR, "holds no samples"),
        ({"x": [[1, 2, 3], [1, np.nan, 3]]}, VECTOR, "sample 1: input 'in' holds NaN"),
        ({"x": [[1, 2, 1e300]]}, VECTOR, "holds an infinite value"),
        ({"a": VALUES, "b": VALUES}, VECTOR, "no array for the input 'in'; it holds: a, b"),
        ({"x": VALUES, "y": [1]}, VECTOR, "2 samples, but labels"),
        ({"x": np.array([{}, {}])}, VECTOR, "holds Python objects"),
    ],
)
def test_a_wrong_archive_is_named(arrays, inputs, message, tmp_path):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(alohac.InputError, match=message):
        read(tmp_path / "d.npz", inputs)


def test_a_truncated_file_is_named(tmp_path):
    np.save(tmp_path / "d.npy", VALUES)
    for name in ("cut.npy", "cut.npz"):
        (tmp_path / name).write_bytes((tmp_path / "d.npy").read_bytes()[:-4])
        with pytest.raises(alohac.InputError, match=f"{name} is not readable"):
            read(tmp_path / name, VECTOR)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("1.5,-2,3\n4,5,6.25\n", None),
        ("1.5 -2  3\n# a comment\n4 5 6.25", None),
        ("\ufeffa,b,c,Label\r\n1.5,-2,3,7\r\n,,,\r\n\r\n4,5,6.25,2\r\n", [7, 2]),
        ("Readings of 2026;;;\n\nclass;a;b;c\ndog;1,5;-2;3\ncat;4;5;6,25\n", [1, 0]),
        ('"a"\t"b"\t"c"\n"1.5"\t"-2"\t"3"\n4\t5\t625e-2\n', None),
        ("x,y,z,class\ng,g,g,-\n1.5,-2,3,1.0e+01\n4,5,6.25,2.00\n", [10, 2]),
        (",0,1,2,y\n0,1.5,-2,3,1.0\n1,4,5,6.25,0.0\n", [1, 0]),
    ],
)
def test_tables_as_people_save_them(text, labels, tmp_path):
    (tmp_path / "d.CSV").write_bytes(text.encode())
    assert read(tmp_path / "d.CSV", VECTOR) == (VALUES, labels)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,4,0\n", "a row has 4 values.*label_column"),
        ("1,2,4\n1,2\n", "d.csv:2 has 2 cells"),
        ("1,,4\n1,2,3\n", "d.csv:1: column 2, '', is not a number"),
        ("5,2,4\n1,n/a,3\n", "d.csv:2: column 2, 'n/a'"),
        ("1,234;2.5;3\n", "a fraction or thousands"),
        ('512,"1,250",3\n', "a fraction or thousands"),
        ("512;1.250;3\n", "a fraction or thousands"),
        ("1,,\n1,2,3\n", "a row has 1 values"),
        ("5,2,4\n#N/A,2,3\n", "'#N/A', is not a number"),
        ("a,b,label\n1,2,4\n", "a row has 2 values"),
        ("x,y,z,activity\n1,2,4,0\n", "label_column"),
        ("a,b,c,label\n1,2,4,1\n1,2,4,#N/A\n", "the label '#N/A' is not a whole number"),
        ("0,1,2\n4,5,6\n", "could be a header or a sample"),
        ("a,b,c\n", "holds no samples"),
    ],
)
def test_an_unclear_table_is_named(text, message, tmp_path):
    (tmp_path / "d.csv").write_text(text)
    with pytest.raises(alohac.InputError, match=message):
        read(tmp_path / "d.csv", VECTOR)


def test_a_description_settles_a_table(tmp_path):
    (tmp_path / "d.csv").write_text("0,1,2,3\nb,3,-4,6\na,8,10,12.5\n")
    text = "path: d.csv\nheader: true\nlabel_column: 1\nclasses: [b, a]\ndivide: 2"
    assert read(described(tmp_path, text), VECTOR) == (VALUES, [0, 1])


@pytest.fixture
def pictures(tmp_path):
    for name in ("dog/1.png", "cat/1.BMP", "cat/._1.png"):
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS).save(tmp_path / "set" / name)
    (tmp_path / "set/notes.txt").write_text("not a sample")
    return tmp_path / "set"


def test_a_folder_of_images_fits_either_layout(pictures):
    assert read(pictures, IMAGE) == ([PIXELS.transpose(2, 0, 1).tolist()] * 2, [0, 1])
    assert read(pictures, [Input("in", TensorType((1, 2, 4, 3)))])[0] == [PIXELS.tolist()] * 2


def test_a_description_resizes_and_normalizes_images(pictures):
    Image.new("RGB", (40, 30), (10, 20, 30)).save(pictures / "dog/2.png")
    with pytest.raises(alohac.InputError, match="has 40x30 pixels, but the model takes 4x2"):
        read(pictures, IMAGE)
    text = "path: set\nresize: crop\nchannels: BGR\ndivide: 10\nmean: [1, 1, 0]\nstd: 0.5\nclasses: [dog, cat]"
    values, labels = read(described(pictures.parent, text), IMAGE)
    assert (np.array(values)[2, :, 0, 0].tolist(), labels) == ([4, 2, 2], [1, 0, 0])


def test_a_broken_image_and_an_empty_folder_are_named(pictures):
    (pictures / "dog/1.png").write_text("not an image")
    (pictures / "none").mkdir()
    for path, message in ((pictures, "1.png is not a readable image"), (pictures / "none", "holds no images")):
        with pytest.raises(alohac.InputError, match=re.escape(message)):
            read(path, IMAGE)


def test_sounds_of_any_encoding_length_and_one_rate(tmp_path):
    wave = [0.5, -0.25, 0, 0.125, -1]
    for name, subtype in (("a.wav", "PCM_16"), ("b.wav", "PCM_24"), ("c.wav", "FLOAT")):
        soundfile.write(tmp_path / name, wave, 8000, subtype)
    assert read(tmp_path, SOUND) == ([wave] * 3, None)
    raw = [Input("in", TensorType((1, 5), np.dtype(np.int16)))]
    assert read(tmp_path, raw)[0] == [[16384, -8192, 0, 4096, -32768]] * 3
    soundfile.write(tmp_path / "d.wav", wave[:2], 8000)
    with pytest.raises(alohac.InputError, match="has 2 frames, but the model takes 5"):
        read(tmp_path, SOUND)
    assert read(described(tmp_path, "path: .\nresize: crop"), SOUND)[0][3] == [0.5, -0.25, 0, 0, 0]
    with pytest.raises(alohac.InputError, match="sampled at 8000 Hz, but the set at 16000"):
        read(described(tmp_path, "path: .\nsample_rate: 16000"), SOUND)
