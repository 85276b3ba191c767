//! The attributes by which queues and topics ask for encryption, and report it.
//!
//! A server encrypts all of its data or none, so they choose nothing. One that encrypts none must not say otherwise.

use crate::setting::parse_bool;
use crate::{Config, Strings};

pub const KMS_KEY: &str = "KmsMasterKeyId";
pub const KMS_REUSE: &str = "KmsDataKeyReusePeriodSeconds";
pub const MANAGED_SSE: &str = "SqsManagedSseEnabled";

impl Config {
    /// Gives the reason if this server cannot provide the encryption that the attribute asks for.
    pub(crate) fn check_encryption(&self, name: &str, value: &str) -> Result<(), &'static str> {
        let asks = match name {
            KMS_KEY => !value.is_empty(),
            MANAGED_SSE => parse_bool(value) == Some(true),
            _ => false,
        };
        match asks && self.refuses_encryption {
            true => {
                Err("This server does not encrypt its data. Start it with --encryption-key-file.")
            }
            false => Ok(()),
        }
    }

    /// Corrects the defaults, and what was stored while the server had no access keys.
    pub(crate) fn report_encryption(&self, attributes: &mut Strings) {
        if self.refuses_encryption {
            attributes.remove(KMS_KEY);
            attributes.remove(KMS_REUSE);
            if let Some(claim) = attributes.get_mut(MANAGED_SSE) {
                *claim = "false".into();
            }
        }
    }
}
