"""Whether an OpenID Connect ID token is authentic and current. What it may do is for `trust` to say."""

import time
from collections.abc import Callable
from typing import Any

from controlplane.teams.issuers import Jwk
from skyless.spec.errors import AuthenticationError

ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512")
REQUIRED_CLAIMS = ["iss", "aud", "iat", "exp"]
EARLY_SECONDS = 60  # by which an issuer's clock may be ahead

Claims = dict[str, Any]


def verify(id_token: str, find_key: Callable[[str, str], Jwk | None]) -> Claims:
    """`find_key` takes an issuer and a key's id. The audience is left to the caller, whose rules may name several."""
    import jwt  # which loads all of cryptography's algorithms, for this one route

    try:
        header = jwt.get_unverified_header(id_token)
        issuer = jwt.decode(id_token, options={"verify_signature": False}).get("iss")
    except (jwt.PyJWTError, ValueError, RecursionError):
        raise AuthenticationError("The ID token is not a JSON Web Token.") from None
    algorithm, key_id = header.get("alg"), header.get("kid")
    if algorithm not in ALGORITHMS:
        raise AuthenticationError("The ID token must be signed with its issuer's RSA or elliptic-curve key.")
    if not (isinstance(issuer, str) and isinstance(key_id, str)):
        raise AuthenticationError("The ID token must name its issuer (iss) and its key (kid).")

    # One answer for both, so that a forged token does not learn which issuers the rules name.
    untrusted = AuthenticationError(
        f"Either no trust rule names the issuer {issuer[:200]!a}, or the ID token does not have its signature.\n"
        "  An admin adds a rule with:  skyless trust create"
    )
    jwk = find_key(issuer.rstrip("/"), key_id)
    if jwk is None or jwk.get("alg", algorithm) != algorithm:
        raise untrusted
    expired = AuthenticationError("The ID token has expired. In GitLab it lasts as long as the job's timeout.")
    try:
        claims: Claims = jwt.decode(
            id_token,
            jwt.PyJWK(jwk, algorithm).key,
            algorithms=[algorithm],
            options={"require": REQUIRED_CLAIMS, "verify_aud": False},
            leeway=EARLY_SECONDS,
        )
    except jwt.ExpiredSignatureError:
        raise expired from None
    except jwt.ImmatureSignatureError:
        raise AuthenticationError("The ID token is not valid yet. Check its issuer's clock.") from None
    except jwt.MissingRequiredClaimError as error:
        raise AuthenticationError(f"The ID token has no {error.claim} claim.") from None
    except (jwt.PyJWTError, ValueError, TypeError, OverflowError):
        raise untrusted from None
    if int(claims["exp"]) <= time.time():  # PyJWT's leeway runs both ways
        raise expired
    return claims
