"""Reads APEL's messages by the rules of APEL's own parser, which no registry has."""

KINDS = {
    "APEL-individual-job-message: v0.3": "jobs",
    "APEL-summary-job-message: v0.2": "summaries",
    "APEL-sync-message: v0.1": "sync",
}


def queued_messages(queue):
    """The messages in SSM's queue, in the order in which it sends them."""
    return [path.read_text() for path in sorted(queue.glob("????????/??????????????"))]


def records(messages, kind):
    found = []
    for message in messages:
        header, *lines = message.splitlines()
        if KINDS[header] == kind:
            for record in filter(str.strip, "\n".join(lines).split("%%")):
                fields = (line.split(":", 1) for line in record.strip().splitlines())
                found.append({name: value.strip() for name, value in fields})
    return found


def total(found, field):
    return sum(int(record[field]) for record in found)
