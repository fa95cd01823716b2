//! What a login hands out: JSON Web Tokens that stand for one of the ledger's tokens for a while.
//!
//! They are signed rather than stored, so they outlive a restart and work on every node of a cluster. Each names
//! its token by hash and is looked up on every call, so revoking the token ends its sessions at once.

use std::collections::{HashSet, VecDeque};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use gpuledger_schema::{Code, Digest, Name, Refusal, Time};
use parking_lot::Mutex;
use ring::hmac;
use serde::{Deserialize, Serialize};

use crate::intake::to_json;

/// `{"alg":"HS256","typ":"JWT"}`, with which every session token begins.
const HEADER: &str = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.";
pub(super) const CALL_SECONDS: i64 = 3600;
const RENEW_SECONDS: i64 = 24 * 3600;
const REMEMBERED_LOGOUTS: usize = 100_000;

pub(crate) struct Sessions {
    /// Made from the one secret that is not in the log, so that an export cannot sign.
    key: hmac::Key,
    /// The same sessions twice: to look one up, and to forget the oldest.
    ended: Mutex<(HashSet<Digest>, VecDeque<Digest>)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Session {
    #[serde(rename = "sub")]
    pub name: Name,
    /// The hash of the secret that logged in.
    pub token: Digest,
    #[serde(rename = "sid")]
    pub id: Digest,
}

/// What a session token is good for.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Use {
    Call,
    Renew,
    /// The SDKs have one token, and renew it with itself once it has expired.
    Both,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    #[serde(flatten)]
    session: Session,
    #[serde(rename = "use")]
    purpose: Use,
    iat: i64,
    exp: i64,
    /// Makes each token differ, as clients expect of a renewal.
    jti: Digest,
}

impl Sessions {
    pub(crate) fn new(admin_token: &str) -> Self {
        let key =
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, admin_token.as_bytes()), b"gpuledger sessions");
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, key.as_ref()), ended: Mutex::default() }
    }

    pub(super) fn is_session_token(text: &str) -> bool {
        text.starts_with(HEADER)
    }

    pub(super) fn issue(&self, session: &Session, purpose: Use, now: Time) -> String {
        let iat = now.micros() / Time::SECOND;
        let exp = iat + if purpose == Use::Renew { RENEW_SECONDS } else { CALL_SECONDS };
        let claims = Claims { session: session.clone(), purpose, iat, exp, jti: random_id() };
        let signed = format!("{HEADER}{}", URL_SAFE_NO_PAD.encode(to_json(&claims)));
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(hmac::sign(&self.key, signed.as_bytes())))
    }

    pub(super) fn open(&self, text: &str, purpose: Use, now: Time) -> Result<Session, Refusal> {
        let refused = |why| Err(Code::Unauthorized.because(format!("the session token {why}; log in again")));
        let Some(claims) = self.verify(text) else { return refused("is not one of this ledger's") };
        let end = if purpose == Use::Renew { claims.iat + RENEW_SECONDS } else { claims.exp };
        if ![purpose, Use::Both].contains(&claims.purpose) {
            refused("is of the wrong kind")
        } else if end <= now.micros() / Time::SECOND {
            refused("has expired")
        } else if self.ended.lock().0.contains(&claims.session.id) {
            refused("was logged out")
        } else {
            Ok(claims.session)
        }
    }

    /// Ends the session of any token that it has had.
    pub(super) fn end(&self, text: &str) {
        let Some(Claims { session, .. }) = self.verify(text) else { return };
        let (ended, order) = &mut *self.ended.lock();
        if ended.insert(session.id) {
            order.push_back(session.id);
        }
        if order.len() > REMEMBERED_LOGOUTS {
            order.pop_front().map(|oldest| ended.remove(&oldest));
        }
    }

    fn verify(&self, text: &str) -> Option<Claims> {
        let (signed, signature) = text.rsplit_once('.')?;
        hmac::verify(&self.key, signed.as_bytes(), &URL_SAFE_NO_PAD.decode(signature).ok()?).ok()?;
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(signed.strip_prefix(HEADER)?).ok()?).ok()
    }
}

pub(super) fn random_id() -> Digest {
    Digest::of(crate::new_secret().as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_serves_its_purpose_for_its_time() {
        let (sessions, start) = (Sessions::new("secret"), Time::default());
        let session = Session { name: Name::constant("ci"), token: random_id(), id: random_id() };
        let cases = [(Use::Call, 3599, 0), (Use::Renew, 0, 86_399), (Use::Both, 3599, 86_399)];
        for (issued, last_call, last_renewal) in cases {
            let token = sessions.issue(&session, issued, start);
            for (purpose, last) in [(Use::Call, last_call), (Use::Renew, last_renewal)] {
                let opens = |seconds| sessions.open(&token, purpose, start.plus_seconds(seconds)).is_ok();
                assert_eq!((opens(last), opens(last + 1)), (last > 0, false));
                assert!(Sessions::new("another").open(&token, purpose, start).is_err());
            }
        }
    }
}
