"""The delegation calls as DIRAC and pyarcrest make them."""

from cryptography import x509

from tests.lab.rest import ARC, Rest

NEWER = "/arex/rest/1.1"


def delegate_token(rest, token, id=None):
    path = f"{NEWER}/delegations/{id}?action=renew" if id else f"{NEWER}/delegations?action=new&type=jwt"
    reply = rest.request("POST", path, headers={"X-Token-Delegation": f"Bearer {token}"}).expect(200 if id else 201)
    assert reply.body == b""
    return id or reply.headers["location"].rpartition("/")[2]


def test_get_returns_a_proxys_certificates_to_its_owner_and_never_its_key(rest, local_gateway, quick_credentials):
    url = f"{ARC}/delegations/{rest.delegate()}?action=get"
    body = rest.request("POST", url).expect(200).body
    assert len(x509.load_pem_x509_certificates(body)) >= 2
    assert b"PRIVATE" not in body
    with Rest(local_gateway, quick_credentials.ben) as ben:
        ben.request("POST", url).expect(404)


def test_an_unsigned_request_is_not_listed_and_can_be_deleted_once(rest):
    id, _ = rest.offer()
    assert rest.get(f"{ARC}/delegations").json == {"delegation": []}
    rest.request("POST", f"{ARC}/delegations/{id}?action=get").expect(404)
    rest.request("POST", f"{ARC}/delegations/{id}?action=delete").expect(202)
    rest.request("POST", f"{ARC}/delegations/{id}?action=delete").expect(404)


def test_a_token_is_listed_by_its_type_after_a_restart_and_is_never_returned(rest, local_gateway):
    proxy, token = rest.delegate(), delegate_token(rest, "secret")
    local_gateway.stop()
    local_gateway.start()
    assert rest.get(f"{NEWER}/delegations?type=jwt").json["delegation"] == [{"id": token, "type": "jwt"}]
    assert rest.get(f"{NEWER}/delegations?type=x509").json["delegation"] == [{"id": proxy, "type": "x509"}]
    assert b"secret\n" not in rest.request("POST", f"{NEWER}/delegations/{token}?action=get").expect(404).body
    assert "X-Token-Delegation" in rest.request("POST", f"{NEWER}/delegations?action=new&type=jwt").expect(400).message


def test_a_running_job_gets_the_renewed_token_and_no_proxy(rest, gate):
    id = delegate_token(rest, "first")
    job = rest.script(f'cat ../token; {gate.wait}; cat ../token; echo "$X509_USER_PROXY"', delegation=id)
    rest.get(f"/api/jobs/{job}/output/stdout?wait=30").expect(200)
    delegate_token(rest, "second", id)
    assert "without a proxy" in rest.order("renew", job, delegation=rest.delegate())[0]["error"]["message"]
    gate.open()
    assert rest.file(rest.wait(job)["id"], "out") == b"firstsecond\n"


def test_an_empty_description_is_refused_with_the_reason(rest):
    assert [(record["status-code"], "executable" in record["reason"]) for record in rest.new("")] == [("500", True)]


def test_as_many_instances_are_made_as_the_limit_allows_but_no_fewer_than_asked(rest):
    long = "&(executable=/bin/true)(inputfiles=(in ''))" + " " * 1_000_000
    assert len(rest.new(long, "instances=9&instances_min=2")) == 4
    rest.request("POST", f"{NEWER}/jobs?action=new&instances=9&instances_min=5", long).expect(413)
