"""The dashboard's certificate and listening socket."""

import socket
import ssl
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from browline.service.http import network, server
from browline.state.settings import DashboardSettings
from tests.support.service_fixtures import start_in_process_service, wait_until


def read_certificate(state_directory):
    return x509.load_pem_x509_certificate((state_directory / network.CERTIFICATE_NAME).read_bytes())


def write_long_lived_certificate(state_directory, common_name):
    """Write a certificate with the 79-year validity period of release 0.1.0."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={common_name}")
    period = datetime(2020, 1, 1, tzinfo=UTC), datetime(2099, 1, 1, tzinfo=UTC)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *period).sign(key, hashes.SHA256())
    (state_directory / network.CERTIFICATE_NAME).write_bytes(certificate.public_bytes(Encoding.PEM))
    (state_directory / network.KEY_NAME).write_bytes(
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    )
    return certificate


def shift_clock(monkeypatch, days):
    monkeypatch.setattr(network, "time", SimpleNamespace(time=lambda: time.time() + days * 86400))


@pytest.mark.parametrize("has_old_certificate", [False, True])
def test_the_certificate_is_valid_now_and_within_apples_825_days(has_old_certificate, tmp_path):
    if has_old_certificate:
        write_long_lived_certificate(tmp_path, "Browline")
    network.load_tls_context(tmp_path)
    certificate = read_certificate(tmp_path)
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    assert start < datetime.now(UTC) < end < start + timedelta(days=825)


def test_a_certificate_of_another_issuer_is_not_overwritten(tmp_path):
    certificate = write_long_lived_certificate(tmp_path, "Home CA")
    network.load_tls_context(tmp_path)
    assert read_certificate(tmp_path) == certificate


@pytest.mark.parametrize(
    ("days", "is_synchronized", "expected_renewal"),
    [(700, True, False), (800, True, True), (-400, False, False), (-400, True, True)],
)
def test_renewal_follows_the_clock(days, is_synchronized, expected_renewal, tmp_path, monkeypatch):
    network.load_tls_context(tmp_path)
    original = read_certificate(tmp_path)
    monkeypatch.setattr(network, "CLOCK_SYNCHRONIZED_FLAG", tmp_path if is_synchronized else tmp_path / "absent")
    shift_clock(monkeypatch, days)
    network.load_tls_context(tmp_path)
    assert (read_certificate(tmp_path) != original) == expected_renewal


def test_a_running_service_renews_its_certificate_after_a_clock_correction(state_directory, monkeypatch):
    monkeypatch.setattr(server, "CERTIFICATE_CHECK_INTERVAL_S", 0.05)
    shift_clock(monkeypatch, -2000)
    with start_in_process_service(state_directory, https=True) as service:

        def fetch_expiry():
            pem = ssl.get_server_certificate(("127.0.0.1", urlsplit(service.dashboard_url).port))
            return x509.load_pem_x509_certificate(pem.encode()).not_valid_after_utc

        assert fetch_expiry() < datetime.now(UTC)
        shift_clock(monkeypatch, 0)
        wait_until(lambda: fetch_expiry() > datetime.now(UTC))


def test_an_address_that_is_not_assigned_yet_is_bound(caplog):
    # A documentation address (RFC 5737), which is only bound: nothing is sent to it.
    with network.open_listener(DashboardSettings(listen="203.0.113.7", port=0)) as listener:
        assert listener.getsockname()[0] == "203.0.113.7"
        assert listener.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
    assert "No interface has the address 203.0.113.7 yet" in caplog.text
