//! The flags of `fanwise serve` that concern SNS and SQS.

use std::sync::Arc;

use clap::builder::FalseyValueParser;
use fanwise_aws::Config;
use http::Uri;
use http::uri::Authority;

use super::Options;

#[derive(clap::Args)]
#[command(next_help_heading = "SNS and SQS")]
pub struct AwsOptions {
    /// The server's own account, in ARNs and queue URLs; without keys, an access key id of twelve digits names another
    #[arg(long, env = "FANWISE_ACCOUNT", value_name = "ID", default_value = "000000000000", value_parser = account)]
    pub account: String,

    /// The region of requests that carry no credentials
    #[arg(long, env = "FANWISE_REGION", default_value = "us-east-1", value_parser = region)]
    pub region: String,

    /// Where HTTP subscribers reach this server, for the links sent to them [default: the listening address]
    #[arg(long, env = "FANWISE_BASE_URL", value_name = "URL", value_parser = base_url)]
    pub base_url: Option<String>,

    /// Sign the SNS envelopes in queues too, at the cost of one RSA signature for each receive of a message
    #[arg(long, env = "FANWISE_SIGN_QUEUE_ENVELOPES", value_parser = FalseyValueParser::new())]
    pub sign_queue_envelopes: bool,

    /// Lift AWS's limit of one PurgeQueue a minute, for test suites that purge between tests
    #[arg(long, env = "FANWISE_ALLOW_REPEATED_PURGE", value_parser = FalseyValueParser::new())]
    pub allow_repeated_purge: bool,

    /// The most entries in a batch, and messages in a receive: 10 as on AWS, up to 1000
    #[arg(long, env = "FANWISE_MAX_BATCH", value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(10..=1000))]
    pub max_batch: u16,
}

impl AwsOptions {
    pub fn public_host(&self) -> Option<Authority> {
        self.base_url
            .as_ref()?
            .parse::<Uri>()
            .ok()?
            .into_parts()
            .authority
    }

    pub fn config(&self, own_url: &str, options: &Options, has_keys: bool) -> Config {
        Config {
            account: self.account.clone(),
            region: self.region.clone(),
            base_url: self.base_url.clone().unwrap_or_else(|| own_url.into()),
            sign_queue_envelopes: self.sign_queue_envelopes,
            allow_repeated_purge: self.allow_repeated_purge,
            max_batch: self.max_batch.into(),
            has_keys,
            refuses_encryption: options.refuses_encryption(has_keys),
            push_hosts: Arc::new(options.access.push_hosts.clone().into()),
        }
    }
}

fn account(text: &str) -> Result<String, &'static str> {
    fanwise_aws::is_account(text)
        .then(|| text.into())
        .ok_or("an account id is twelve digits")
}

fn region(text: &str) -> Result<String, &'static str> {
    fanwise_aws::is_region(text)
        .then(|| text.into())
        .ok_or("a region is a name such as us-east-1")
}

fn base_url(text: &str) -> Result<String, &'static str> {
    let is_base =
        |uri: Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none();
    let base = text
        .parse()
        .is_ok_and(is_base)
        .then(|| text.trim_end_matches('/').into());
    base.ok_or("a base URL looks like https://messages.example.com")
}
