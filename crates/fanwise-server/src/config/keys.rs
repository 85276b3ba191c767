//! `[keys.ID]`: the access keys.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use fanwise_access::oci_signature::PublicKey;
use fanwise_access::{Key, Keys, Rule, Secret};
use fanwise_admin::api::Change;
use serde::Deserialize;
use toml::Spanned;

use super::Config;
use super::sent::digest;

pub type Section = BTreeMap<Spanned<String>, KeyEntry>;

type Text = Spanned<String>;

#[derive(Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table of a key's settings"
)]
pub struct KeyEntry {
    secret: Option<Text>,
    secret_env: Option<Text>,
    secret_file: Option<Text>,
    oci_public_key_file: Option<Text>,
    account: Option<Text>,
    ignore_policies: bool,
    allow: Vec<RuleEntry>,
    deny: Vec<RuleEntry>,
    pub(super) quota: Option<Spanned<toml::Value>>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a rule such as { actions = [\"sqs:*\"], resources = [\"orders\"] }"
)]
struct RuleEntry {
    actions: Spanned<Vec<Text>>,
    resources: Spanned<Vec<String>>,
}

/// A misspelt action in a deny rule would otherwise deny nothing.
pub fn check_action(pattern: &str) -> Result<String, String> {
    let mut actions = fanwise_aws::actions()
        .chain(fanwise_oci::ACTIONS.iter().map(ToString::to_string))
        .chain(fanwise_admin::Admin::actions().map(ToString::to_string));
    match actions.any(|action| fanwise_access::matches_action(pattern, &action)) {
        true => Ok(pattern.into()),
        false => Err(format!(
            "{pattern} matches no action; they look like sqs:SendMessage, sns:*, oci:PutMessages or fanwise:Describe, and a batch counts as its single form"
        )),
    }
}

impl Config {
    pub fn has_key(&self, id: &str) -> bool {
        self.sections.keys.contains_key(id)
    }

    /// `account` is the server's own.
    pub fn keys(&self, account: &str) -> Result<Keys> {
        self.keys_with(account, |_, secret| secret)
    }

    /// The keys with digests for secrets, which is how they are compared, since a file that was sent has only those.
    pub(crate) fn masked_keys(&self, account: &str) -> Result<Keys> {
        self.keys_with(account, |entry, secret| {
            let is_masked = self.sent.is_some() && entry.secret_env.is_none();
            if is_masked { secret } else { digest(&secret) }
        })
    }

    fn keys_with(
        &self,
        account: &str,
        stand_in: impl Fn(&KeyEntry, String) -> String,
    ) -> Result<Keys> {
        let mut keys = Keys::default();
        for (id, entry) in &self.sections.keys {
            let key = self.key(id, entry, account, |it| stand_in(entry, it))?;
            keys.insert(key)
                .map_err(|what| self.mistake(id.span(), what))?;
        }
        Ok(keys)
    }

    /// How this file's [masked](Config::masked_keys) `keys` differ from those of the file `old`.
    pub(crate) fn key_changes(&self, keys: &Keys, old: &Self, old_keys: &Keys) -> Vec<Change> {
        let [table, old_table] = [self, old].map(|it| it.table().remove("keys"));
        let change = |key: &Key, effect| Change::new(format_args!("key {}", key.id), effect);
        let present = keys.iter().filter_map(|key| {
            let [entry, old_entry] = [&table, &old_table].map(|it| {
                let mut entry = it.as_ref()?.get(&key.id)?.as_table()?.clone();
                entry.remove("secret");
                Some(entry)
            });
            match old_keys.get(&key.id) {
                None => Some(change(key, "added")),
                Some(old) if !key.has_credentials_of(old) => {
                    Some(change(key, "updated: credentials"))
                }
                Some(_) => (entry != old_entry).then(|| change(key, "updated")),
            }
        });
        let gone = old_keys.iter().filter(|it| keys.get(&it.id).is_none());
        present
            .chain(gone.map(|it| change(it, "removed")))
            .collect()
    }

    /// Where each `secret` stands in the file, and its digest.
    pub(super) fn secret_digests(&self) -> Result<Vec<(Range<usize>, String)>> {
        let secrets = self.sections.keys.values().flat_map(|it| &it.secret);
        secrets
            .map(|it| Ok((it.span(), digest(&self.checked_secret(it, it.get_ref())?))))
            .collect()
    }

    /// For each file that a key names, a secret's digest or a public key's text.
    pub(super) fn key_files(&self) -> Result<BTreeMap<String, String>> {
        let mut files = BTreeMap::new();
        for entry in self.sections.keys.values() {
            if let Some(path) = &entry.secret_file {
                let secret = self.checked_secret(path, &self.read_relative(path)?)?;
                files.insert(path.get_ref().clone(), digest(&secret));
            }
            if let Some(path) = &entry.oci_public_key_file {
                // It may be the private key by mistake.
                self.public_key(path)?;
                files.insert(path.get_ref().clone(), self.read_relative(path)?);
            }
        }
        Ok(files)
    }

    fn secret(&self, place: &Text, text: &str) -> Result<Secret> {
        Secret::new(text).map_err(|what| self.mistake(place.span(), what))
    }

    fn checked_secret(&self, place: &Text, text: &str) -> Result<String> {
        self.secret(place, text.trim()).map(|_| text.trim().into())
    }

    fn public_key(&self, path: &Text) -> Result<PublicKey> {
        PublicKey::from_pem(&self.read_relative(path)?)
            .map_err(|what| self.mistake(path.span(), format_args!("{path}: {what}")))
    }

    fn key(
        &self,
        id: &Text,
        entry: &KeyEntry,
        own_account: &str,
        stand_in: impl Fn(String) -> String,
    ) -> Result<Key> {
        let mistake = |what: &str| self.mistake(id.span(), format_args!("the key {id} {what}"));
        Key::check_id(id.get_ref()).map_err(|what| self.mistake(id.span(), what))?;
        let account = match &entry.account {
            Some(given) if !fanwise_aws::is_account(given.get_ref()) => {
                return Err(self.mistake(given.span(), "an account id is twelve digits"));
            }
            Some(given) => given.get_ref(),
            None => own_account,
        };
        let secret = match (&entry.secret, &entry.secret_env, &entry.secret_file) {
            (None, None, None) => None,
            (Some(text), None, None) => Some((text, text.get_ref().clone())),
            (None, Some(name), None) => {
                // The name is not repeated, in case the secret itself was put there.
                let unset =
                    |_| self.mistake(name.span(), "the variable that secret_env names is not set");
                Some((name, std::env::var(name.get_ref()).map_err(unset)?))
            }
            (None, None, Some(path)) => Some((path, self.read_relative(path)?)),
            _ => {
                return Err(mistake(
                    "has more than one of secret, secret_env and secret_file",
                ));
            }
        };
        let secret = secret
            .map(|(place, text)| self.secret(place, &stand_in(self.checked_secret(place, &text)?)));
        let public_key = (entry.oci_public_key_file.as_ref()).map(|it| self.public_key(it));
        if secret.is_none() && public_key.is_none() {
            return Err(mistake(
                "needs secret, secret_env, secret_file or oci_public_key_file",
            ));
        }
        if entry.allow.is_empty() {
            return Err(mistake(
                "allows nothing; for everything, add allow = [{ actions = [\"*\"], resources = [\"*\"] }]",
            ));
        }
        let rules = |entries: &[RuleEntry]| {
            entries
                .iter()
                .map(|it| self.rule(it))
                .collect::<Result<_>>()
        };
        Ok(Key {
            id: id.get_ref().clone(),
            account: account.into(),
            is_guest: account != own_account,
            ignores_policies: entry.ignore_policies,
            secret: secret.transpose()?,
            public_key: public_key.transpose()?,
            allow: rules(&entry.allow)?,
            deny: rules(&entry.deny)?,
        })
    }

    fn rule(&self, entry: &RuleEntry) -> Result<Rule> {
        let (actions, resources) = (entry.actions.get_ref(), entry.resources.get_ref());
        if actions.is_empty() || resources.is_empty() {
            return Err(self.mistake(
                entry.actions.span(),
                "a rule needs at least one action and one resource",
            ));
        }
        if resources.iter().any(|it| it.contains("://")) {
            return Err(self.mistake(
                entry.resources.span(),
                "a resource is a name, an ARN or an OCID, not a URL",
            ));
        }
        let check =
            |it: &Text| check_action(it.get_ref()).map_err(|what| self.mistake(it.span(), what));
        Ok(Rule {
            actions: actions.iter().map(check).collect::<Result<_>>()?,
            resources: resources.clone(),
        })
    }

    fn read_relative(&self, path: &Text) -> Result<String> {
        if let Some(sent) = &self.sent {
            let text = sent.files.get(path.get_ref()).cloned();
            return text.ok_or_else(|| {
                self.mistake(path.span(), format_args!("{path} was not sent along"))
            });
        }
        let file = self.resolve(path.get_ref());
        let text = std::fs::read_to_string(&file).map_err(|error| {
            self.mistake(
                path.span(),
                format_args!("cannot read {}: {error}", file.display()),
            )
        })?;
        Ok(text.trim_start_matches('\u{feff}').into())
    }
}
