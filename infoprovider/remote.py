"""Fetching a summary from a running gateway."""

import ssl
from http.client import HTTPException
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit
from urllib.request import urlopen

import msgspec

from infoprovider.errors import PoolError
from infoprovider.formats import summary_json
from infoprovider.formats.catalog import FORMATS
from infoprovider.quoting import printable
from infoprovider.site import Site
from infoprovider.summary import PoolSummary

_TIMEOUT_SECONDS = 20


def fetch_summary(gateway: str, ca_dir: str) -> PoolSummary:
    """`gateway` is https://HOST:PORT, or HOST[:PORT]. The system's authorities are trusted beside those in `ca_dir`."""
    context = ssl.create_default_context()
    context.load_verify_locations(capath=ca_dir)
    try:
        url = _origin(gateway) + FORMATS["json"].path
        with urlopen(url, timeout=_TIMEOUT_SECONDS, context=context) as response:
            return summary_json.parse(response.read())
    except HTTPError as error:
        explained = error.headers.get_content_type() == "text/plain"
        cause = error.read(500).decode(errors="replace").strip() if explained else str(error)
    except URLError as error:
        cause = str(error.reason)
        if isinstance(error.reason, ssl.SSLCertVerificationError):
            cause = f"its certificate is not trusted: {error.reason.verify_message} (X509_CERT_DIR is {ca_dir})"
    except msgspec.DecodeError as error:
        cause = f"its answer is not a pool summary: {error}"
    except (OSError, HTTPException, ValueError) as error:
        cause = str(error)
    raise PoolError(printable(f"{gateway}: {cause}"))


def _origin(gateway: str) -> str:
    has_scheme = "://" in gateway
    parts = urlsplit(gateway if has_scheme else f"https://{gateway}")
    if parts.scheme != "https" or not parts.hostname:
        raise ValueError("expected https://HOST:PORT")
    return f"https://{parts.netloc}" + ("" if has_scheme or parts.port else f":{Site.https_port}")
