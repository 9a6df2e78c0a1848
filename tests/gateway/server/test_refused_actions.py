"""An action that is refused changes nothing and is not logged as done. One that is carried out is logged."""

from gateway.model.ids import contact_path
from gateway.server.audit import counts

TRUE = "&(executable=/bin/true)"


def logged(event):
    return counts[event, ""]


def stored_proxy(gateway, id):
    return gateway.query(f"SELECT json_extract(record, '$.proxy') FROM jobs WHERE id = '{id}'")[0][0]


def test_gram_gives_no_proxy_to_an_https_job_that_has_none(local_gateway, rest, wire):
    id, renewals = rest.submit(TRUE, hold=True), logged("job.renewed")
    contact = wire.submit(TRUE).rsplit("/", 3)[0] + contact_path(id)
    assert b"came over HTTPS" in wire.request(f'&(restart="{contact}")').body
    assert wire.renew(contact)["failure-code"] != 0
    assert (stored_proxy(local_gateway, id), logged("job.renewed")) == (None, renewals)


def test_a_refused_restart_keeps_the_proxy_of_a_delegation(local_gateway, rest, wire):
    id = rest.submit(TRUE, hold=True, delegation=rest.delegate())
    before = stored_proxy(local_gateway, id)
    assert wire.request(f'&(restart="https://localhost:1{contact_path(id)}")')["status"] != 0
    assert stored_proxy(local_gateway, id) == before


def test_a_rerun_of_an_array_with_no_failed_task_is_not_logged(rest):
    id, restarts = rest.wait(rest.submit(TRUE, array={"tasks": "1-2"}))["id"], logged("job.restarted")
    assert rest.order("restart", id)[0]["error"]["message"] == "no task has failed"
    assert logged("job.restarted") == restarts


def test_a_renewal_over_https_is_logged(rest):
    id, renewals = rest.submit(TRUE, hold=True, delegation=rest.delegate()), logged("job.renewed")
    assert "job" in rest.order("renew", id, delegation=rest.delegate())[0]
    assert logged("job.renewed") == renewals + 1
