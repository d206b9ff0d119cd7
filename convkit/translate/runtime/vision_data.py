"""torchvision's image folders, MNIST and CIFAR files, and image grids."""

import gzip
import math
import os
import tarfile
import urllib.request
from typing import Any

import numpy as np
import paddle
from paddle.vision.datasets.folder import IMG_EXTENSIONS, make_dataset
from PIL import Image

from convkit.translate.runtime.checkpoints import load
from convkit.translate.runtime.data import Dataset
from convkit.translate.runtime.transforms import to_pil_image

SERVES = ("torchvision.datasets",)


def default_loader(path: Any) -> Any:
    """Read an image file as RGB."""
    with Image.open(path) as image:
        return image.convert("RGB")


class _Labelled(Dataset):
    def _transformed(self, image: Any, target: Any) -> Any:
        image = image if self.transform is None else self.transform(image)
        return image, target if self.target_transform is None else self.target_transform(target)

    def __len__(self) -> int:
        return len(self.targets)


class ImageFolder(_Labelled):
    """Images with one folder for each class. Paddle's class of this name gives no labels."""

    def __init__(
        self,
        root: Any,
        transform: Any = None,
        target_transform: Any = None,
        loader: Any = default_loader,
        is_valid_file: Any = None,
        allow_empty: bool = False,
    ) -> None:
        self.root, self.loader = os.path.expanduser(root), loader
        self.transform, self.target_transform = transform, target_transform
        self.classes = sorted(entry.name for entry in os.scandir(self.root) if entry.is_dir())
        self.class_to_idx = {name: index for index, name in enumerate(self.classes)}
        endings = None if is_valid_file else IMG_EXTENSIONS
        self.samples = self.imgs = make_dataset(self.root, self.class_to_idx, endings, is_valid_file)
        self.targets = [index for _, index in self.samples]
        if not self.classes or (len(set(self.targets)) < len(self.classes) and not allow_empty):
            raise FileNotFoundError(f"Found no class folder, or one with no valid file, in {root}.")

    def __getitem__(self, index: Any) -> Any:
        path, target = self.samples[index]
        return self._transformed(self.loader(path), target)


class MNIST(_Labelled):
    """Reads the files that torchvision keeps under `root`. If they are missing, `download` uses Paddle's copy."""

    name = "MNIST"

    def __init__(
        self, root: Any, train: bool = True, transform: Any = None, target_transform: Any = None, download: bool = False
    ) -> None:
        self.root, self.train, self.transform, self.target_transform = root, train, transform, target_transform
        stem = os.path.join(os.path.expanduser(root), self.name, "raw", "train" if train else "t10k")
        paths = [f"{stem}-images-idx3-ubyte", f"{stem}-labels-idx1-ubyte"]
        if not all(map(os.path.exists, paths)):
            if not download:
                raise RuntimeError("Dataset not found. You can use download=True to download it")
            copy = getattr(paddle.vision.datasets, self.name)(mode="train" if train else "test")
            paths = [copy.image_path, copy.label_path]
        contents = []
        for path in paths:
            with (gzip.open if path.endswith(".gz") else open)(path, "rb") as file:
                contents.append(np.frombuffer(file.read(), "uint8"))
        self.data = paddle.to_tensor(contents[0][16:].reshape(-1, 28, 28))
        self.targets = paddle.to_tensor(contents[1][8:].astype("int64"))

    def __getitem__(self, index: Any) -> Any:
        return self._transformed(Image.fromarray(self.data[index].numpy()), int(self.targets[index]))


class FashionMNIST(MNIST):
    name = "FashionMNIST"


class CIFAR10(_Labelled):
    """Reads the files that torchvision keeps under `root`. If they are missing, `download` fetches the archive."""

    folder, archive, labels = "cifar-10-batches-py", "cifar-10-python.tar.gz", "labels"
    training: tuple[str, ...] = tuple(f"data_batch_{number}" for number in range(1, 6))
    testing = "test_batch"

    def __init__(
        self, root: Any, train: bool = True, transform: Any = None, target_transform: Any = None, download: bool = False
    ) -> None:
        self.root, self.train, self.transform, self.target_transform = root, train, transform, target_transform
        root = os.path.expanduser(root)
        names = [f"{self.folder}/{name}" for name in (self.training if train else [self.testing])]
        if os.path.isdir(os.path.join(root, self.folder)):
            batches = [load(os.path.join(root, name)) for name in names]
        else:
            path = os.path.join(root, self.archive)
            if not os.path.exists(path) and not download:
                raise RuntimeError("Dataset not found. You can use download=True to download it")
            if not os.path.exists(path):
                os.makedirs(root, exist_ok=True)
                urllib.request.urlretrieve(f"https://www.cs.toronto.edu/~kriz/{self.archive}", f"{path}.partial")
                os.replace(f"{path}.partial", path)
            with tarfile.open(path) as archive:
                batches = [load(archive.extractfile(name)) for name in names]
        self.data = np.vstack([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        self.targets = [label for batch in batches for label in batch[self.labels]]

    def __getitem__(self, index: Any) -> Any:
        return self._transformed(Image.fromarray(self.data[index]), self.targets[index])


class CIFAR100(CIFAR10):
    folder, archive, labels = "cifar-100-python", "cifar-100-python.tar.gz", "fine_labels"
    training, testing = ("train",), "test"


class FakeData(_Labelled):
    """Random images with random labels. An index always gives the same sample, which is not torchvision's."""

    def __init__(
        self,
        size: int = 1000,
        image_size: Any = (3, 224, 224),
        num_classes: int = 10,
        transform: Any = None,
        target_transform: Any = None,
        random_offset: int = 0,
    ) -> None:
        self.size, self.image_size, self.num_classes, self.random_offset = size, image_size, num_classes, random_offset
        self.transform, self.target_transform = transform, target_transform

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Any:
        stream = np.random.default_rng(range(self.size)[index] + self.random_offset)
        image = to_pil_image(paddle.to_tensor(stream.integers(0, 256, self.image_size, "uint8")))
        return self._transformed(image, int(stream.integers(self.num_classes)))


def make_grid(
    tensor: Any,
    nrow: int = 8,
    padding: Any = 2,
    normalize: bool = False,
    value_range: Any = None,
    scale_each: bool = False,
    pad_value: Any = 0.0,
) -> Any:
    """A batch of images side by side, `nrow` to a row."""
    images = np.stack([image.numpy() for image in tensor]) if isinstance(tensor, list) else tensor.numpy()
    images = images.reshape((1,) * (4 - images.ndim) + images.shape)
    images = images.repeat(3 if images.shape[1] == 1 else 1, 1)
    for part in (images if scale_each else [images]) if normalize else ():
        low, high = value_range or (float(part.min()), float(part.max()))
        part[...] = (part.clip(low, high) - low) / max(high - low, 1e-5)
    if len(images) == 1:
        return paddle.to_tensor(images[0])
    columns, height, width = min(nrow, len(images)), images.shape[2] + padding, images.shape[3] + padding
    shape = (images.shape[1], height * math.ceil(len(images) / columns) + padding, width * columns + padding)
    grid = np.full(shape, pad_value, images.dtype)
    for index, image in enumerate(images):
        top, left = index // columns * height, index % columns * width
        grid[:, top + padding : top + height, left + padding : left + width] = image
    return paddle.to_tensor(grid)


def save_image(tensor: Any, fp: Any, format: Any = None, **kwargs: Any) -> None:
    """Write a batch of images, with values in [0, 1], as one grid."""
    grid = make_grid(tensor, **kwargs).numpy()
    Image.fromarray((grid * 255.0 + 0.5).clip(0, 255).astype("uint8").transpose(1, 2, 0)).save(fp, format)
