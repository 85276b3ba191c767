//! A queue's tags and permissions.

use serde::{Deserialize, Serialize};

use super::OfQueue;
use super::attributes::POLICY;
use crate::access_policy::{self, Policy, QUEUE_ACTIONS_MAX};
use crate::{Aws, Call, Code, Error, Result, Strings, arn, is_account, tags};

/// What an owner can let other accounts do.
const SHARED_ACTIONS: [&str; 9] = [
    "*",
    "ChangeMessageVisibility",
    "DeleteMessage",
    "GetQueueAttributes",
    "GetQueueUrl",
    "ListDeadLetterSourceQueues",
    "PurgeQueue",
    "ReceiveMessage",
    "SendMessage",
];

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TagQueue {
    pub queue_url: String,
    #[serde(alias = "Tag")]
    pub tags: Strings,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct UntagQueue {
    pub queue_url: String,
    #[serde(alias = "TagKey")]
    pub tag_keys: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct QueueTags {
    #[serde(skip_serializing_if = "Strings::is_empty")]
    pub tags: Strings,
}

/// The input of AddPermission, and with only its first two fields that of RemovePermission.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Permission {
    pub queue_url: String,
    pub label: String,
    #[serde(rename = "AWSAccountIds", alias = "AWSAccountId")]
    pub accounts: Vec<String>,
    #[serde(alias = "ActionName")]
    pub actions: Vec<String>,
}

/// Adds `given` to the tags of a queue.
pub(super) fn add_tags(queue_name: &str, stored: &mut Strings, given: Strings) -> Result<()> {
    for (key, value) in &given {
        tags::check(key, value).map_err(refuse_tag)?;
    }
    stored.extend(given);
    if stored.len() > tags::COUNT_MAX {
        let message = format!("Too many tags added for queue {queue_name}.");
        return Err(Code::InvalidParameter.because(message));
    }
    Ok(())
}

fn refuse_tag(fault: tags::Fault) -> Error {
    use tags::Fault;
    const CHARACTERS: &str = "may only contain unicode letters, digits, whitespace, or one of these symbols: _ . : / = + - @";
    Code::InvalidParameter.because(match fault {
        Fault::KeyLength => "Tag keys must be between 1 and 128 characters in length.".into(),
        Fault::ValueLength => "Tag values must be between 0 and 256 characters in length.".into(),
        Fault::KeyCharacters => format!("Tag keys {CHARACTERS}"),
        Fault::ValueCharacters => format!("Tag values {CHARACTERS}"),
        Fault::ReservedKey => "Tag keys cannot start with the reserved prefix aws:".into(),
    })
}

impl Aws {
    pub async fn tag_queue(&self, call: &Call<'_>, input: TagQueue) -> Result<()> {
        self.edit_queue(call, &input.queue_url, |queue, _, _| {
            if input.tags.is_empty() {
                return Err(Error::missing("Tags"));
            }
            add_tags(&queue.meta.name, &mut queue.meta.tags, input.tags)
        })
        .await
    }

    pub async fn untag_queue(&self, call: &Call<'_>, input: UntagQueue) -> Result<()> {
        self.edit_queue(call, &input.queue_url, |queue, _, _| {
            let keys = &input.tag_keys;
            if keys.is_empty() || !keys.iter().all(|key| tags::is_key_length(key)) {
                return Err(refuse_tag(tags::Fault::KeyLength));
            }
            queue
                .meta
                .tags
                .retain(|key, _| !input.tag_keys.contains(key));
            Ok(())
        })
        .await
    }

    pub async fn list_queue_tags(&self, call: &Call<'_>, input: OfQueue<'_>) -> Result<QueueTags> {
        let queue = self
            .stored_queue(&call.queue_arn(&input.queue_url)?)
            .await?;
        Ok(QueueTags {
            tags: queue.meta.tags.clone(),
        })
    }

    pub async fn add_queue_permission(&self, call: &Call<'_>, input: Permission) -> Result<()> {
        self.edit_queue(call, &input.queue_url, |queue, _, now| {
            check_grant(&input)?;
            let meta = &mut queue.meta;
            let stored = meta
                .details
                .get(POLICY)
                .and_then(|text| Policy::parse(text));
            let mut policy =
                stored.unwrap_or_else(|| Policy::empty(&format!("{}/SQSDefaultPolicy", meta.key)));
            if policy.has(&input.label) {
                return Err(Error::invalid_value(
                    &input.label,
                    "Label",
                    "Already exists.",
                ));
            }
            policy.allow(&input.label, &meta.key, &input.accounts, &input.actions);
            let text = policy.into_text();
            access_policy::check_queue_quotas(&text)?;
            meta.details.insert(POLICY.into(), text);
            meta.modified = now;
            Ok(())
        })
        .await
    }

    pub async fn remove_queue_permission(&self, call: &Call<'_>, input: Permission) -> Result<()> {
        self.edit_queue(call, &input.queue_url, |queue, _, now| {
            let stored = queue
                .meta
                .details
                .remove(POLICY)
                .and_then(|text| Policy::parse(&text));
            let mut policy = stored
                .filter(|policy| policy.has(&input.label))
                .ok_or_else(|| Error::invalid_value(&input.label, "Label", "can't find label."))?;
            policy.remove(&input.label);
            if !policy.is_empty() {
                queue.meta.details.insert(POLICY.into(), policy.into_text());
            }
            queue.meta.modified = now;
            Ok(())
        })
        .await
    }
}

fn check_grant(input: &Permission) -> Result<()> {
    if !arn::is_word(&input.label, 80) {
        return Err(Error::invalid_value(
            &input.label,
            "Label",
            "Can only include alphanumeric characters, hyphens, or underscores. 1 to 80 in length.",
        ));
    }
    if input.actions.is_empty() {
        return Err(Error::missing("Actions"));
    }
    let is_principal = |it: &String| it == "*" || is_account(it);
    if input.accounts.is_empty() || !input.accounts.iter().all(is_principal) {
        return Err(Error::invalid_value(
            format_args!("[{}]", input.accounts.join(", ")),
            "PrincipalId",
            "Unable to verify.",
        ));
    }
    if input.actions.len() > QUEUE_ACTIONS_MAX {
        return Err(Code::OverLimit.because(format!(
            "{} Actions were found, maximum allowed is {QUEUE_ACTIONS_MAX}.",
            input.actions.len()
        )));
    }
    let Some(action) = input
        .actions
        .iter()
        .find(|action| !SHARED_ACTIONS.contains(&action.as_str()))
    else {
        return Ok(());
    };
    let reason = match crate::route::SQS.contains(&action.as_str()) {
        true => "Only the queue owner is allowed to invoke this action.",
        false => "Please refer to the appropriate WSDL for a list of valid actions.",
    };
    Err(Error::invalid_value(
        format_args!("SQS:{action}"),
        "ActionName",
        reason,
    ))
}
