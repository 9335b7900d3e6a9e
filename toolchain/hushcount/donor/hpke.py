"""Sealing a share to a server, and opening it there."""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)


def encrypt(message: bytes, key: bytes, info: bytes) -> bytes:
    return _SUITE.encrypt(message, X25519PublicKey.from_public_bytes(key), info=info)


def decrypt(key: X25519PrivateKey, sealed: bytes, info: bytes) -> bytes | None:
    try:
        return _SUITE.decrypt(sealed, key, info=info)
    except (InvalidTag, ValueError):
        return None
