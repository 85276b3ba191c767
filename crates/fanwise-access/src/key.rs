//! Access keys and their permissions.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::oci_signature::{PublicKey, claimed_fingerprint};
use crate::pattern::{matches, matches_action};
use crate::sigv4::SigningKeys;
use crate::{Reason, Refusal, basic, sigv4};

/// Basic authentication can be guessed at as fast as the server answers.
const SECRET_CHARS_MIN: usize = 16;

/// What a key shares with the server. It cannot be printed.
pub struct Secret {
    pub(crate) text: String,
    pub(crate) signing_keys: SigningKeys,
}

impl Secret {
    pub fn new(text: &str) -> Result<Self, String> {
        if text.chars().count() < SECRET_CHARS_MIN {
            return Err(format!(
                "a secret has at least {SECRET_CHARS_MIN} characters"
            ));
        }
        if text.contains(char::is_control) {
            return Err("a secret is one line of text".into());
        }
        Ok(Self {
            text: text.into(),
            signing_keys: SigningKeys::default(),
        })
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("Secret")
    }
}

/// What an action is taken on. A pattern that starts like an ARN or OCID is matched with its id, any other with its name.
#[derive(Clone, Copy, Debug)]
pub struct Resource<'a> {
    pub name: &'a str,
    /// Its ARN or OCID, if it has one yet.
    pub id: &'a str,
}

impl<'a> Resource<'a> {
    /// The resource of an action that lists or sums up everything.
    pub const ALL: Self = Self::named("*");

    pub const fn named(name: &'a str) -> Self {
        Self { name, id: name }
    }
}

/// Patterns of actions, in any letter case, and of the resources that they are taken on.
#[derive(Clone, Debug)]
pub struct Rule {
    pub actions: Vec<String>,
    pub resources: Vec<String>,
}

impl Rule {
    fn has_action(&self, action: &str) -> bool {
        self.actions.iter().any(|it| matches_action(it, action))
    }

    fn covers(&self, action: &str, resource: Resource) -> bool {
        // A name pattern such as `*1*` must not match through the region or account of an ARN.
        let fits =
            |pattern: &String| match pattern.starts_with("arn:") || pattern.starts_with("ocid1.") {
                true => matches(pattern, resource.id),
                false => matches(pattern, resource.name),
            };
        self.has_action(action) && self.resources.iter().any(fits)
    }
}

#[derive(Debug, Default)]
pub struct Key {
    pub id: String,
    pub account: String,
    /// Whether its account is another than the server's own, which has the OCI queues, the jobs and the admin API.
    pub is_guest: bool,
    /// Whether the policies of its own account's queues and topics leave it alone.
    pub ignores_policies: bool,
    pub secret: Option<Secret>,
    pub public_key: Option<PublicKey>,
    pub allow: Vec<Rule>,
    pub deny: Vec<Rule>,
}

impl Key {
    /// An id stands between slashes in a signature, and before a colon in Basic authentication.
    pub fn check_id(id: &str) -> Result<(), &'static str> {
        let is_fit = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
        ((1..=128).contains(&id.len()) && id.bytes().all(is_fit))
            .then_some(())
            .ok_or("a key's id is 1 to 128 letters, digits, hyphens and underscores")
    }

    /// Whether both have the same secret and the same public key.
    pub fn has_credentials_of(&self, other: &Self) -> bool {
        fn credentials(key: &Key) -> (Option<&str>, Option<&str>) {
            let secret = key.secret.as_ref().map(|it| &*it.text);
            (secret, key.public_key.as_ref().map(PublicKey::fingerprint))
        }
        credentials(self) == credentials(other)
    }

    pub fn require(&self, action: &str, resource: Resource) -> Result<(), Refusal> {
        self.require_undenied(action, resource)?;
        match self.allow.iter().any(|rule| rule.covers(action, resource)) {
            true => Ok(()),
            false => Err(self.refusal(action, resource, "none of its allow rules matches")),
        }
    }

    /// For a resource that an action reaches by way of another, and that therefore needs no allow rule of its own.
    pub fn require_undenied(&self, action: &str, resource: Resource) -> Result<(), Refusal> {
        match self.deny.iter().any(|rule| rule.covers(action, resource)) {
            true => Err(self.refusal(action, resource, "one of its deny rules matches")),
            false => Ok(()),
        }
    }

    pub fn refusal(&self, action: &str, resource: Resource, why: &str) -> Refusal {
        Reason::Denied.because(format!(
            "the key {} is not authorized to perform {action} on {}: {why}",
            self.id,
            if resource.id.is_empty() {
                resource.name
            } else {
                resource.id
            }
        ))
    }
}

/// Who sent a request.
#[derive(Clone, Debug)]
pub enum Identity {
    /// The server has no keys, so everything is allowed.
    Unchecked,
    /// The server has keys and the request names none.
    Anonymous,
    Key(Arc<Key>),
}

impl Identity {
    /// The server adds one to every request from the network. A request without one was made by the program itself.
    pub fn of<B>(request: &http::Request<B>) -> &Self {
        request.extensions().get().unwrap_or(&Self::Unchecked)
    }

    pub fn key_id(&self) -> Option<&str> {
        self.key().ok()?.map(|key| key.id.as_str())
    }

    /// The key whose permissions apply, if any do.
    pub fn key(&self) -> Result<Option<&Key>, Refusal> {
        match self {
            Self::Unchecked => Ok(None),
            Self::Anonymous => Err(Reason::NoCredentials
                .because("this server needs an access key, and the request has none")),
            Self::Key(key) => Ok(Some(key)),
        }
    }

    /// Checks an action on something that the server's own account has.
    pub fn require(&self, action: &str, resource: Resource) -> Result<(), Refusal> {
        match self.key()? {
            None => Ok(()),
            Some(key) if key.is_guest => Err(key.refusal(
                action,
                resource,
                "a key of another account than the server's can use only SNS and SQS",
            )),
            Some(key) => key.require(action, resource),
        }
    }

    /// As [`Identity::require`], for an action that reaches every resource, so that any deny rule for it applies.
    pub fn require_everywhere(&self, action: &str) -> Result<(), Refusal> {
        self.require(action, Resource::ALL)?;
        match self.key()? {
            Some(key) if key.deny.iter().any(|rule| rule.has_action(action)) => Err(key.refusal(
                action,
                Resource::ALL,
                "this reaches every resource, and one of its deny rules matches some",
            )),
            _ => Ok(()),
        }
    }

    /// As [`Identity::require`], for an action that the key needs to have on some resource, whichever.
    pub fn require_anywhere(&self, action: &str) -> Result<(), Refusal> {
        let rules = self.key()?.into_iter().flat_map(|key| &key.allow);
        let patterns = rules
            .filter(|rule| rule.has_action(action))
            .flat_map(|rule| &rule.resources);
        let mut candidates = patterns.map(|pattern| Resource::named(pattern));
        let granted = candidates.find(|it| self.require(action, *it).is_ok());
        self.require(action, granted.unwrap_or(Resource::ALL))
    }
}

/// A server's keys.
#[derive(Debug, Default)]
pub struct Keys {
    by_id: BTreeMap<String, Arc<Key>>,
    by_fingerprint: BTreeMap<String, Arc<Key>>,
}

impl Keys {
    pub fn insert(&mut self, key: Key) -> Result<(), String> {
        let key = Arc::new(key);
        if let Some(public) = &key.public_key
            && let Some(other) = self
                .by_fingerprint
                .insert(public.fingerprint().into(), key.clone())
        {
            return Err(format!("the key {} has the same public key", other.id));
        }
        self.by_id.insert(key.id.clone(), key);
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    /// In the order of their ids.
    pub fn iter(&self) -> impl Iterator<Item = &Key> {
        self.by_id.values().map(|it| &**it)
    }

    pub fn get(&self, id: &str) -> Option<&Key> {
        self.by_id.get(id).map(|it| &**it)
    }

    /// What a request gives as its key's id, in any of the three schemes. It is unproven, and may even be a misplaced secret.
    pub fn claimed_id<B>(&self, request: &http::Request<B>) -> Option<String> {
        let by_fingerprint = || Some(self.with_fingerprint(claimed_fingerprint(request)?)?.0);
        (basic::claimed_id(request))
            .or_else(|| sigv4::claimed_id(request))
            .or_else(|| Some(by_fingerprint()?.id.clone()))
    }

    pub(crate) fn with_secret(&self, id: &str) -> Option<(&Arc<Key>, &Secret)> {
        let key = self.by_id.get(id)?;
        Some((key, key.secret.as_ref()?))
    }

    pub(crate) fn with_fingerprint(&self, fingerprint: &str) -> Option<(&Arc<Key>, &PublicKey)> {
        let key = self.by_fingerprint.get(&fingerprint.to_ascii_lowercase())?;
        Some((key, key.public_key.as_ref()?))
    }
}
