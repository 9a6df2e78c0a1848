"""The server reads the ends of records in folders that belong to the accounts."""

from twisted.internet import reactor

from gateway.server.jobs.record_watcher import RecordWatcher


def test_a_record_is_not_read_through_a_link(tmp_path):
    records, folder = tmp_path / "condor", ("ada", "condor")
    records.mkdir()
    (records / "job.log").write_bytes(b"news")
    (records / "link.log").symlink_to("job.log")
    watcher = RecordWatcher(reactor, print, print)
    watcher.paths[folder] = records
    assert [watcher.read_end(folder, job) for job in ("job", "link")] == [b"news", b""]
    records.symlink_to(records.rename(tmp_path / "elsewhere"))
    assert watcher.read_end(folder, "job") == b""
