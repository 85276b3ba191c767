//! STS GetCallerIdentity, which Terraform and others call to learn the account.

use serde::Serialize;

use crate::{Call, arn};

pub const ACTION: &str = "GetCallerIdentity";

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Identity<'a> {
    arn: String,
    user_id: &'a str,
    account: &'a str,
}

pub fn get_caller_identity<'a>(call: &Call<'a>) -> Identity<'a> {
    let (caller, key) = (call.caller, call.key_id());
    Identity {
        arn: match key {
            Some(id) => arn::user(caller.account, id),
            None => arn::root(caller.region, caller.account),
        },
        user_id: key.unwrap_or(caller.account),
        account: caller.account,
    }
}
