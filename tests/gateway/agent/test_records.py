from gateway.agent import records

MIB = 1 << 20


def test_trimming_keeps_every_record_and_whatever_a_link_leads_to(tmp_path):
    folder, home = tmp_path / "account", tmp_path / "home"
    kept = ["fork/0123456789abcdef.record", "condor/0123456789abcdef.17.log", "../home/file"]
    for name in (*kept, "core", "fork/note", "fork/0123456789abcdef.d/deep/file"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"x" * MIB)
    (folder / "link").symlink_to(home)
    (folder / "fork/hard").hardlink_to(home / "file")
    assert not records.trim(str(folder), 8 * MIB)[1]

    size, was_too_large = records.trim(str(folder), 4 * MIB)
    assert (size // MIB, was_too_large) == (2, True)
    assert [(folder / name).stat().st_size for name in kept] == [MIB] * 3
