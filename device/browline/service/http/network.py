"""The dashboard's listening socket, TLS certificate and links."""

import errno
import hashlib
import ipaddress
import logging
import socket
import ssl
import sys
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import cast

import ifaddr

from browline import atomic
from browline.errors import BrowlineError, InputError
from browline.state.settings import DashboardSettings

log = logging.getLogger(__name__)

CERTIFICATE_NAME, KEY_NAME = "dashboard.crt", "dashboard.key"
COMMON_NAME = "Browline"
VALIDITY = timedelta(days=824)  # Apple's systems reject more than 825 days, with both ends counted
BACKDATING = timedelta(days=1)
RENEWAL_MARGIN = timedelta(days=30)
CLOCK_SYNCHRONIZED_FLAG = Path("/run/systemd/timesync/synchronized")
IP_FREEBIND = 15  # from linux/in.h; it applies to IPv6 sockets too


def _parse_listen_address(dashboard: DashboardSettings) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    try:
        return ipaddress.ip_address("127.0.0.1" if dashboard.listen == "localhost" else dashboard.listen)
    except ValueError:
        raise InputError(
            f"cannot listen on {dashboard.listen!r}. Give 127.0.0.1 for this machine alone, or 0.0.0.0 for the network."
        ) from None


def uses_https(dashboard: DashboardSettings) -> bool:
    return dashboard.https or not _parse_listen_address(dashboard).is_loopback


def open_listener(dashboard: DashboardSettings) -> socket.socket | None:
    """Return None on failure, so that recognition continues. If the port is unavailable, bind a free one."""
    address = _parse_listen_address(dashboard)
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    for port in (dashboard.port, 0):
        try:
            return _create_listener(str(address), port, family)
        except OSError as error:
            log.warning("The dashboard cannot listen on %s port %d: %s.", address, port, error.strerror)
            if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                break
    return None


def _create_listener(host: str, port: int, family: socket.AddressFamily) -> socket.socket:
    """At boot, Wi-Fi may not have assigned `host` yet. With IP_FREEBIND, the socket accepts as soon as it has."""
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno != errno.EADDRNOTAVAIL or sys.platform != "linux":
            raise
    with ExitStack() as stack:
        listener = stack.enter_context(socket.socket(family))
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.setsockopt(socket.IPPROTO_IP, IP_FREEBIND, 1)
        listener.bind((host, port))
        listener.listen()
        stack.pop_all()
    log.warning("No interface has the address %s yet. The dashboard is unreachable until one does.", host)
    return listener


def format_dashboard_url(dashboard: DashboardSettings, port: int) -> str:
    address = _parse_listen_address(dashboard)
    host = str(address) if address.version == 4 else f"[{address}]"
    return f"{'https' if uses_https(dashboard) else 'http'}://{host}:{port}/"


def list_dashboard_links(url: str, token: str) -> list[str]:
    """Return the preferred link first. A wildcard address is replaced by this machine's addresses and mDNS name."""
    for wildcard in ("//0.0.0.0:", "//[::]:"):
        if wildcard in url:
            hosts = [*_list_local_addresses(), f"{socket.gethostname()}.local"]
            return [f"{url.replace(wildcard, f'//{host}:')}?token={token}" for host in hosts]
    return [f"{url}?token={token}"]


def load_tls_context(state_directory: Path) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    refresh_certificate(context, state_directory)
    return context


def refresh_certificate(context: ssl.SSLContext, state_directory: Path) -> None:
    """Load the certificate into `context`. It is created if it is missing or damaged, and renewed if that is due."""
    paths = state_directory / CERTIFICATE_NAME, state_directory / KEY_NAME
    try:
        # A failed load can discard the key of the context, so the files are validated in another one.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*paths)
    except OSError:
        _write_key(state_directory)
        _write_certificate(state_directory)
    if _is_renewal_due(state_directory):
        try:
            _write_certificate(state_directory)
        except (BrowlineError, OSError) as error:
            log.warning("The dashboard's certificate cannot be renewed: %s", error)
        else:
            log.warning("The dashboard's certificate was renewed. `browline service link` prints its SHA-256.")
    context.load_cert_chain(*paths)


def compute_certificate_fingerprint(state_directory: Path) -> str:
    """Return the SHA-256 fingerprint in the format that browsers show."""
    return (
        hashlib.sha256(ssl.PEM_cert_to_DER_cert((state_directory / CERTIFICATE_NAME).read_text()))
        .digest()
        .hex(" ")
        .upper()
    )


def _list_local_addresses() -> list[str]:
    """Return this machine's IPv4 addresses, except those of loopback."""
    addresses = [address.ip for adapter in ifaddr.get_adapters() for address in adapter.ips]
    return [address for address in addresses if isinstance(address, str) and not address.startswith("127.")]


def _is_renewal_due(state_directory: Path) -> bool:
    from cryptography import x509

    certificate = x509.load_pem_x509_certificate((state_directory / CERTIFICATE_NAME).read_bytes())
    if certificate.issuer.rfc4514_string() != f"CN={COMMON_NAME}":
        return False  # a certificate that the user installed is never overwritten
    start, end, now = certificate.not_valid_before_utc, certificate.not_valid_after_utc, _get_current_time()
    # A board without a real-time clock boots in the past, so a start in the future counts only after synchronisation.
    return end - start > VALIDITY or now > end - RENEWAL_MARGIN or (now < start and CLOCK_SYNCHRONIZED_FLAG.exists())


def _get_current_time() -> datetime:
    return datetime.fromtimestamp(time.time(), UTC)


def _write_key(state_directory: Path) -> None:
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    pem = ec.generate_private_key(ec.SECP256R1()).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    atomic.write_file(state_directory / KEY_NAME, pem, private=True)


def _write_certificate(state_directory: Path) -> None:
    """The stored key is reused, so that a renewal is one atomic write."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
    from cryptography.x509.oid import ExtendedKeyUsageOID

    key = cast(ec.EllipticCurvePrivateKey, load_pem_private_key((state_directory / KEY_NAME).read_bytes(), None))
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, COMMON_NAME)])
    start = _get_current_time() - BACKDATING
    hostname = socket.gethostname()
    hosts = [x509.DNSName(host) for host in ("localhost", hostname, f"{hostname}.local") if host.isascii()]
    addresses = [x509.IPAddress(ipaddress.ip_address(address)) for address in ("127.0.0.1", *_list_local_addresses())]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), start, start + VALIDITY)
        .add_extension(x509.SubjectAlternativeName([*hosts, *addresses]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    atomic.write_file(state_directory / CERTIFICATE_NAME, certificate.public_bytes(Encoding.PEM), private=True)
