"""A small study with a collector, and requests to it."""

import datetime as dt
import ipaddress
import socket
import time
from contextlib import ExitStack

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support.collector import Collector
from support.studies import PULSE, START, make_lock

DAILY = PULSE.replace("every_days = 7", "every_days = 1")


def start(folder, *options, first_day=START):
    lock = make_lock(folder, DAILY, days=200, total=400, start=first_day, extra='groups = ["north", "south"]')
    collector = Collector(folder / "study.toml", *options)
    collector.lock = lock
    return collector


def batch(lock, periods=(0,), **changes):
    report = {"measure": "pulse", "digest": lock.digests["pulse"], "group": "north", "report": "0700"}
    return {"format": 1, "study": "spring", "reports": [report | {"period": period} | changes for period in periods]}


def post(http, collector, token, today="2030-01-01", **body):
    headers = {"authorization": f"Bearer {token}", "hushcount-today": today}
    return http.post(collector.url + "/v1/reports", headers=headers, **body)


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def eventually(condition):
    give_up = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.02)


def _certificate(name, signer=None):
    """For 127.0.0.1, with its key. Without the signer's certificate and key, it is an authority that signs itself."""
    key, now = ec.generate_private_key(ec.SECP256R1()), dt.datetime.now(dt.UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    issuer, signing = (signer[0].subject, signer[1]) if signer else (subject, key)
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), 1, now - dt.timedelta(1), now + dt.timedelta(1)
    )
    for extension, is_critical in (
        (x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False),
        (x509.BasicConstraints(not signer, None), True),
        (x509.KeyUsage(True, False, False, False, False, not signer, False, False, False), True),
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(signing.public_key()), False),
    ):
        builder = builder.add_extension(extension, is_critical)
    return builder.sign(signing, hashes.SHA256()), key


def _pem(certificate, key):
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem), private


def self_signed(folder):
    """A PEM file with a certificate for 127.0.0.1, and its key."""
    (path := folder / "collector.pem").write_bytes(b"".join(_pem(*_certificate("collector"))))
    return path


def issued(folder):
    """Write fullchain.pem and key.pem, and return the certificate of the private authority that signed them."""
    authority = _certificate("authority")
    texts = *_pem(*_certificate("server", authority)), _pem(*authority)[0]
    for name, text in zip(("fullchain.pem", "key.pem", "authority.pem"), texts, strict=True):
        (folder / name).write_bytes(text)
    return folder / "authority.pem"
