"""Checksums, as requests write them and as other programs compute them."""

import random
import subprocess

import pytest

from gateway.model.checksums import DIGESTS, parse_checksum
from jobmanagers.faults import JobError


@pytest.mark.parametrize(
    ("algorithm", "value", "checksum"),
    [
        ("adler32", "11e60398", "adler32:11e60398"),
        ("ADLER32", " 1E60398 ", "adler32:01e60398"),
        ("adler32", "0x1", "adler32:00000001"),
        ("cksum", "12345678", "cksum:12345678"),
        ("MD5", "CC175B9C0F1B6A831C399E269772661", "md5:0cc175b9c0f1b6a831c399e269772661"),
    ],
)
def test_a_checksum_is_read_in_any_case_and_without_leading_zeros(algorithm, value, checksum):
    assert parse_checksum(algorithm, value) == checksum


@pytest.mark.parametrize("value", ["", "0x", "-1", "1_0", "12 34", "4294967295", "xyz", "\u0661"])
def test_a_value_that_cannot_be_the_checksum_is_refused(value):
    with pytest.raises(JobError, match="not a hexadecimal number of 8 digits"):
        parse_checksum("cksum", value)


def test_an_unknown_algorithm_is_refused_with_the_known_ones():
    with pytest.raises(JobError, match="'crc64' is not one of adler32, cksum, md5, sha1, sha256"):
        parse_checksum("crc64", "1")


def in_pieces(algorithm, data):
    digest = DIGESTS[algorithm]()
    for start in range(0, len(data), 1000):
        digest.update(data[start : start + 1000])
    return digest.hexdigest()


@pytest.mark.parametrize("size", [0, 1, 255, 256, 65536, 70001])
def test_checksums_agree_with_the_standard_programs(size):
    data = random.Random(size).randbytes(size)

    def printed_by(program):
        return subprocess.run([program], input=data, capture_output=True, check=True).stdout.split()[0].decode()

    assert in_pieces("cksum", data) == f"{int(printed_by('cksum')):08x}"
    for algorithm in ("md5", "sha1", "sha256"):
        assert in_pieces(algorithm, data) == printed_by(f"{algorithm}sum")


def test_adler32_keeps_its_leading_zeros():
    assert [in_pieces("adler32", data) for data in (b"", b"Wikipedia")] == ["00000001", "11e60398"]
