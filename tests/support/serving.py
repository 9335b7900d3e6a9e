"""A small study with a collector, and requests to it."""

import datetime as dt
import ipaddress
import time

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


def eventually(condition):
    give_up = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.02)


def self_signed(folder):
    """A PEM file with a certificate for 127.0.0.1, and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), dt.datetime.now(dt.UTC)
    name = x509.Name.from_rfc4514_string("CN=collector")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - dt.timedelta(1), now + dt.timedelta(1))
    addresses = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = builder.add_extension(addresses, critical=False).sign(key, hashes.SHA256())
    pem, path = serialization.Encoding.PEM, folder / "collector.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + private)
    return path
