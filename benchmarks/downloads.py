"""Downloads unmodified code and data from Debian and PyPI."""

import fcntl
import hashlib
import os
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
from pathlib import Path

_DEBIAN_MIRROR = os.environ.get("DEBIAN_MIRROR", "http://deb.debian.org/debian")


def create_directory_once(directory, populate):
    """Returns `directory`. If it is missing, `populate(path)` fills it, atomically.

    A concurrent call for the same directory waits for the first.
    """
    directory.parent.mkdir(parents=True, exist_ok=True)
    with (directory.parent / f".{directory.name}.lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        if not directory.exists():
            with tempfile.TemporaryDirectory(dir=directory.parent) as work_directory:
                (staging_directory := Path(work_directory, directory.name)).mkdir()
                populate(staging_directory)
                staging_directory.rename(directory)
    return directory


def extract_debian_source(archive, sha256, directory):
    """Extracts an upstream release into `directory`. `archive` is its path in Debian's pool."""
    path, _ = urllib.request.urlretrieve(
        f"{_DEBIAN_MIRROR}/pool/main/{archive}", directory.parent / Path(archive).name
    )
    _extract_release(Path(path), sha256, directory)


def extract_debian_package(package, directory):
    """Extracts the files of the binary package `package` into `directory`."""
    subprocess.run(["apt-get", "-qq", "download", package], cwd=directory, check=True)
    subprocess.run(["dpkg", "-x", *directory.glob("*.deb"), directory], check=True)


def extract_pypi_source(name, version, sha256, directory):
    """Extracts the source distribution of a PyPI project into `directory`."""
    requirement = f"{name}=={version}"
    _run_pip("download", "--no-deps", f"--no-binary={name}", "-d", directory.parent, requirement)
    _extract_release(directory.parent / f"{name}-{version}.tar.gz", sha256, directory)


def install_pypi_packages(requirements, directory):
    _run_pip("install", "--target", directory, *requirements)


def _run_pip(*arguments):
    command = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments]
    subprocess.run(command, check=True)


def _extract_release(archive_path, sha256, directory):
    """Verifies a tar archive, and extracts it without its top-level directory."""
    if hashlib.sha256(archive_path.read_bytes()).hexdigest() != sha256:
        raise SystemExit(f"{archive_path.name} does not have the SHA-256 {sha256}.")
    extraction_directory = directory.with_name(f"{directory.name}-extracted")
    with tarfile.open(archive_path) as archive:
        archive.extractall(extraction_directory, filter="data")
    next(extraction_directory.iterdir()).replace(directory)
