//! Reads an object store's URL and connection string. No error quotes either.
//!
//! A job gets only the credentials that it names. The server's own, such as `AWS_ACCESS_KEY_ID` or a machine's role,
//! are never looked for.

use object_store::aws::AwsCredential;
use object_store::azure::{AzureAccessKey, AzureCredential};
use object_store::path::Path;

use crate::endpoint::{ConnectionString, Endpoint};
use crate::{Access, Url};

const S3_NAMES: [&str; 6] = [
    "accesskeyid",
    "secretaccesskey",
    "sessiontoken",
    "region",
    "endpoint",
    "sslmode",
];

/// An object's name may have 1,024 bytes, and the output adds its own to the prefix.
const URL_BYTES_MAX: usize = 800;

/// `s3://bucket/prefix` or `az://container/prefix`.
pub(crate) struct Prefix {
    is_s3: bool,
    pub(super) bucket: String,
    pub(super) path: Path,
}

impl Prefix {
    pub fn parse(url: &str) -> Result<Self, String> {
        if url.len() > URL_BYTES_MAX {
            return Err(format!("the URL may have {URL_BYTES_MAX} bytes"));
        }
        let parse = || {
            let (scheme, rest) = url.trim().split_once("://")?;
            let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
            (matches!(scheme, "s3" | "az") && is_name(bucket) && !path.contains(['?', '#']))
                .then_some(Self {
                    is_s3: scheme == "s3",
                    bucket: bucket.into(),
                    path: Path::parse(path).ok()?,
                })
        };
        parse().ok_or_else(|| {
            "the URL must look like s3://bucket/prefix or az://container/prefix".into()
        })
    }
}

/// Whether it can be part of a host's name or of a path without changing what they mean.
fn is_name(text: &str) -> bool {
    text.starts_with(|it: char| it.is_ascii_alphanumeric())
        && text
            .bytes()
            .all(|it| it.is_ascii_alphanumeric() || b".-_".contains(&it))
}

pub(super) enum Account {
    S3 {
        region: String,
        credential: AwsCredential,
    },
    Azure {
        name: String,
        credential: AzureCredential,
    },
}

/// A bucket or container that the job may reach.
pub(crate) struct Bucket {
    pub(super) prefix: Prefix,
    pub(super) endpoint: Endpoint,
    pub(super) account: Account,
}

impl Bucket {
    /// `credentials` names the variable with the connection string.
    pub fn resolve(url: &Url, credentials: &str, access: &Access) -> Result<Self, String> {
        Self::parse(
            &url.resolve(access)?,
            &access.variable(credentials)?,
            access,
        )
    }

    fn parse(url: &str, credentials: &str, access: &Access) -> Result<Self, String> {
        let (prefix, settings) = (Prefix::parse(url)?, ConnectionString::parse(credentials));
        let (parsed, form) = match prefix.is_s3 {
            true => (
                s3(&settings),
                "AccessKeyId=…;SecretAccessKey=…, perhaps with Region, Endpoint and SessionToken",
            ),
            false => (
                azure(&settings),
                "AccountName=…;AccountKey=…, or BlobEndpoint=https://…;SharedAccessSignature=…",
            ),
        };
        let (endpoint, account) =
            parsed.ok_or_else(|| format!("the connection string must look like {form}"))?;
        endpoint.check(&settings, access)?;
        Ok(Self {
            prefix,
            endpoint,
            account,
        })
    }
}

fn s3(settings: &ConnectionString) -> Option<(Endpoint, Account)> {
    // With a misspelt Endpoint, the rows would go to Amazon.
    let is_sound = |name| {
        let value = settings.get(name).unwrap_or_default();
        S3_NAMES.contains(&name)
            && !value.is_empty()
            && value.bytes().all(|it| it.is_ascii_graphic())
    };
    let region = settings.get("region").unwrap_or("us-east-1".into());
    if !settings.names().all(is_sound) || !is_name(&region) {
        return None;
    }
    let usual = || format!("https://s3.{region}.amazonaws.com");
    let endpoint = Endpoint::parse(&settings.get("endpoint").unwrap_or_else(usual))?;
    let credential = AwsCredential {
        key_id: settings.get("accesskeyid")?,
        secret_key: settings.get("secretaccesskey")?,
        token: settings.get("sessiontoken"),
    };
    Some((endpoint, Account::S3 { region, credential }))
}

fn azure(settings: &ConnectionString) -> Option<(Endpoint, Account)> {
    let name = settings.get("accountname").filter(|it| is_name(it));
    let suffix = settings
        .get("endpointsuffix")
        .unwrap_or("core.windows.net".into());
    let usual = name
        .as_ref()
        .map(|name| format!("https://{name}.blob.{suffix}"));
    let endpoint = Endpoint::parse(&settings.get("blobendpoint").or(usual)?)?;
    let (name, credential) = match settings.get("accountkey") {
        Some(key) => (
            name?,
            AzureCredential::AccessKey(AzureAccessKey::try_new(&key).ok()?),
        ),
        None => {
            let signature = settings.get("sharedaccesssignature")?;
            let pairs = url::form_urlencoded::parse(signature.trim_start_matches('?').as_bytes());
            (
                name.unwrap_or_default(),
                AzureCredential::SASToken(pairs.into_owned().collect()),
            )
        }
    };
    Some((endpoint, Account::Azure { name, credential }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::AllowLists;

    const S3: &str = "AccessKeyId=id;SecretAccessKey=hunter2";

    fn endpoint(url: &str, credentials: &str, access: &Access) -> Result<String, String> {
        Bucket::parse(url, credentials, access).map(|it| it.endpoint.as_str().into())
    }

    #[test]
    fn the_connection_string_gives_the_endpoint() {
        let access = Access::new("outputs".into());
        for (url, credentials, expected) in [
            ("s3://b", S3.into(), "https://s3.us-east-1.amazonaws.com"),
            (
                "s3://b/a/b/",
                format!("{S3}; region = eu-west-1;\n"),
                "https://s3.eu-west-1.amazonaws.com",
            ),
            (
                "s3://b/a",
                format!("{S3};Endpoint=http://127.0.0.1:9/"),
                "http://127.0.0.1:9",
            ),
            (
                "az://c/a",
                "AccountName=a;AccountKey=a2V5".into(),
                "https://a.blob.core.windows.net",
            ),
            (
                "az://c",
                "BlobEndpoint=https://a.example/;SharedAccessSignature=sv=1&sig=x".into(),
                "https://a.example",
            ),
        ] {
            assert_eq!(
                endpoint(url, &credentials, &access).as_deref(),
                Ok(expected)
            );
        }
    }

    #[test]
    fn what_is_incomplete_or_unsafe_is_refused_without_being_quoted() {
        let access = Access::new("outputs".into());
        for (url, credentials) in [
            ("s3://b", String::new()),
            ("s3://b", "SecretAccessKey=hunter2".into()),
            ("s3://b", format!("{S3};Endpont=https://s3.example")),
            ("s3://b", format!("{S3};Region=example/")),
            ("s3://b", format!("{S3};Endpoint=http://s3.example")),
            ("s3://id:hunter2@b/a", S3.into()),
            ("s3://b/a/../c", S3.into()),
            ("gs://b", S3.into()),
            ("az://c?sig=hunter2", "AccountName=a;AccountKey=a2V5".into()),
            ("az://c", "AccountName=a".into()),
            ("az://c", "AccountName=a;AccountKey=hunter2!".into()),
        ] {
            let error = endpoint(url, &credentials, &access).unwrap_err();
            assert!(!error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn the_endpoint_must_be_a_listed_host() {
        let access = Access::new("outputs".into()).restricted_to(AllowLists {
            hosts: vec!["s3.example:443".parse().unwrap()],
            ..AllowLists::default()
        });
        assert!(
            endpoint(
                "s3://b",
                &format!("{S3};Endpoint=https://s3.example"),
                &access
            )
            .is_ok()
        );
        assert_eq!(
            endpoint("s3://b", S3, &access).unwrap_err(),
            "the server's --job-hosts does not list s3.us-east-1.amazonaws.com:443"
        );
    }
}
