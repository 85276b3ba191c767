//! `[server]`: a value for any flag of `fanwise serve`. The flags' own parsers check them, so a new flag needs nothing here.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Error, Result};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, Args, Command, FromArgMatches, ValueHint};
use toml::{Spanned, Value};

use super::Config;
use crate::{CommandLine, Options};

pub type Section = BTreeMap<Spanned<String>, Value>;

impl Config {
    /// Parses the command line, and fills in what it and the variables leave unsaid.
    pub fn options(&self, command_line: &CommandLine) -> Result<Options> {
        let mut command = Options::augment_args(Command::new("serve"));
        if !command_line.reads_variables {
            command = command.mut_args(|it| it.env(None));
        }
        let mut arguments = command_line.arguments.clone();
        let mut matches = command.clone().try_get_matches_from(&arguments)?;
        let is_given = |flag: &&Arg| {
            matches
                .value_source(flag.get_id().as_str())
                .is_some_and(|it| it != ValueSource::DefaultValue)
        };
        let given: Vec<&Arg> = command.get_arguments().filter(is_given).collect();
        // A switch that a variable turns off displaces no other setting.
        let is_on = |flag: &&Arg| {
            !matches!(flag.get_action(), ArgAction::SetTrue)
                || matches.get_flag(flag.get_id().as_str())
        };
        let in_force: Vec<&Arg> = given.iter().copied().filter(is_on).collect();
        let excludes =
            |one: &Arg, other: &Arg| command.get_arg_conflicts_with(one).contains(&other);

        for (name, value) in &self.sections.server {
            let mistake = |what: String| self.mistake(name.span(), format_args!("{name}: {what}"));
            let long = name.get_ref().replace('_', "-");
            let flag = command
                .get_arguments()
                .find(|it| it.get_long() == Some(&long) && long != "config");
            let flag = flag.ok_or_else(|| {
                mistake("no such setting; `fanwise serve --help` lists them".into())
            })?;
            let words = self
                .spell(flag, &long, value)
                .map_err(|what| mistake(what.into()))?;
            if given.contains(&flag)
                || in_force
                    .iter()
                    .any(|it| excludes(it, flag) || excludes(flag, it))
            {
                continue;
            }
            arguments.extend(words);
            matches = command
                .clone()
                .try_get_matches_from(&arguments)
                .map_err(|error| mistake(explain(&error)))?;
        }
        let values = command.get_arguments().filter_map(|flag| {
            let values = matches
                .get_raw(flag.get_id().as_str())
                .into_iter()
                .flatten();
            Some((flag.get_long()?.into(), values.map(Into::into).collect()))
        });
        Ok(Options {
            command_line: command_line.clone(),
            values: values.collect(),
            ..Options::from_arg_matches(&matches)?
        })
    }

    fn setting(&self, long: &str) -> Option<(&Spanned<String>, &Value)> {
        let mut settings = self.sections.server.iter();
        settings.find(|(name, _)| name.get_ref().replace('_', "-") == long)
    }

    pub(super) fn path_in_setting(&self, long: &str) -> Option<PathBuf> {
        Some(self.resolve(self.setting(long)?.1.as_str()?))
    }

    /// Adds the line of the setting for the flag `long`, if the file has one.
    pub(crate) fn mistake_in_setting(&self, long: &str, error: Error) -> Error {
        match self.setting(long) {
            Some((name, _)) => self.mistake(name.span(), format_args!("{error:#}")),
            None => error,
        }
    }

    /// The setting as it would be written on the command line.
    fn spell(&self, flag: &Arg, long: &str, value: &Value) -> Result<Vec<OsString>, &'static str> {
        let word = |value: &Value| {
            let mut word = OsString::from(format!("--{long}="));
            match value {
                Value::String(path) if flag.get_value_hint() == ValueHint::AnyPath => {
                    word.push(self.resolve(path))
                }
                Value::String(text) => word.push(text),
                Value::Integer(number) => word.push(number.to_string()),
                _ => return Err("expected a string or a whole number"),
            }
            Ok(word)
        };
        match (flag.get_action(), value) {
            (ArgAction::SetTrue, Value::Boolean(is_on)) => Ok(is_on
                .then(|| format!("--{long}").into())
                .into_iter()
                .collect()),
            (ArgAction::SetTrue, _) => Err("expected true or false"),
            (ArgAction::Append, Value::Array(values)) => values.iter().map(word).collect(),
            _ => Ok(vec![word(value)?]),
        }
    }
}

/// Leaves out the value where it can, since a URL may hold a password.
fn explain(error: &clap::Error) -> String {
    let whole = || {
        error
            .to_string()
            .lines()
            .next()
            .unwrap_or_default()
            .replacen("error: ", "", 1)
    };
    error.source().map_or_else(whole, ToString::to_string)
}
