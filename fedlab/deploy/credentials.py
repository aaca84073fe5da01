"""Certificates for TLS, and the keys by which nodes prove who they are."""

import datetime
import ipaddress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

VALID_DAYS = 825


def certificates(host: str) -> tuple[bytes, bytes, bytes]:
    """An authority, and the server's certificate and key. The authority's own key is dropped, so
    nobody can ever sign another server.
    """
    authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now = datetime.datetime.now(datetime.UTC)
    issuer, subject = (
        x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"fedlab {name}")])
        for name in ("authority", "server")
    )

    def signed(
        name: x509.Name, owner: ec.EllipticCurvePrivateKey, *more: x509.ExtensionType
    ) -> bytes:
        is_authority, public = owner is authority_key, owner.public_key()
        builder = x509.CertificateBuilder(
            issuer,
            name,
            public,
            x509.random_serial_number(),
            now - datetime.timedelta(days=1),  # for clocks that are behind
            now + datetime.timedelta(days=VALID_DAYS - 1),
        )
        usage = x509.KeyUsage(True, False, False, False, False, is_authority, False, False, False)
        for extension in (x509.BasicConstraints(is_authority, None), usage):
            builder = builder.add_extension(extension, critical=True)
        for other in (x509.SubjectKeyIdentifier.from_public_key(public), *more):
            builder = builder.add_extension(other, critical=False)
        return builder.sign(authority_key, hashes.SHA256()).public_bytes(Encoding.PEM)

    server = signed(
        subject,
        key,
        x509.SubjectAlternativeName(map(_general_name, dict.fromkeys([host, "127.0.0.1"]))),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()),
    )
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, serialization.NoEncryption())
    return signed(issuer, authority_key), server, secret


def node_keys() -> tuple[bytes, bytes]:
    """The private and the public key, in the OpenSSH format that Flower reads."""
    key = ec.generate_private_key(ec.SECP384R1())
    return (
        key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, serialization.NoEncryption()),
        key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH) + b"\n",
    )


def as_registered(public_key: bytes) -> bytes:
    """The form in which a SuperLink knows a key."""
    key = public_key.lstrip().startswith(b"ecdsa-") and serialization.load_ssh_public_key(
        public_key.strip()
    )
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise ValueError("Flower takes ECDSA keys alone")
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
