"""A fleet's own authority, and the broker's certificate from it."""

import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, cast

from frugalfed.core.extras import optional

_VALID = timedelta(days=3650)
_USES = (
    *("digital_signature", "content_commitment", "key_encipherment", "data_encipherment", "key_agreement"),
    *("key_cert_sign", "crl_sign", "encipher_only", "decipher_only"),
)


def _x509() -> Any:
    return optional("cryptography.x509", "mqtt", "Setting up a fleet")


def _subject_name(host: str) -> Any:
    try:
        return _x509().IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return _x509().DNSName(host.encode("idna").decode())


def hosts_in(certificate: bytes) -> list[str]:
    extensions = _x509().load_pem_x509_certificate(certificate).extensions
    return [str(name.value) for name in extensions.get_extension_for_class(_x509().SubjectAlternativeName).value]


def certificates(hosts: Sequence[str], authority_key: bytes | None = None) -> dict[str, bytes]:
    """By file name, in PEM form. With the key of an earlier authority, those who trust that one trust these too."""
    x509 = _x509()
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    keys = {role: ec.generate_private_key(ec.SECP256R1()) for role in ("ca", "broker")}
    if authority_key:
        keys["ca"] = cast(ec.EllipticCurvePrivateKey, serialization.load_pem_private_key(authority_key, None))
    names = {role: x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"frugalfed {role}")]) for role in keys}
    files = {}
    now = datetime.now(UTC)
    pem = serialization.Encoding.PEM
    for role, key in keys.items():
        uses = ("key_cert_sign",) if role == "ca" else ("digital_signature",)
        extensions: list[tuple[Any, bool]] = [
            (x509.BasicConstraints(role == "ca", 0 if role == "ca" else None), True),
            (x509.KeyUsage(**{use: use in uses for use in _USES}), True),
            (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
            (x509.AuthorityKeyIdentifier.from_issuer_public_key(keys["ca"].public_key()), False),
        ]
        # It is valid from yesterday, for a device whose clock is behind.
        builder = x509.CertificateBuilder(
            names["ca"],
            names[role],
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(days=1),
            now + _VALID,
        )
        if role == "broker":
            extensions.append((x509.SubjectAlternativeName(list(map(_subject_name, hosts))), False))
        for extension, critical in extensions:
            builder = builder.add_extension(extension, critical)
        files[f"{role}.crt"] = builder.sign(keys["ca"], hashes.SHA256()).public_bytes(pem)
        files[f"{role}.key"] = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return files
