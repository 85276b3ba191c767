//! Who is calling, and the other facts of a request that operations need.

use fanwise_access::{Identity, RequestRecord};
use http::header::{AUTHORIZATION, HOST};
use http::uri::Scheme;

use crate::authorize::Authorizer;
use crate::codec::{Form, Protocol};
use crate::message::TRACE_HEADER_BYTES_MAX;
use crate::{Config, arn};

/// Whether `text` is an account id: twelve digits.
pub fn is_account(text: &str) -> bool {
    text.len() == 12 && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether `text` can stand as the region of an ARN.
pub fn is_region(text: &str) -> bool {
    arn::is_word(text, 64)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller<'a> {
    pub account: &'a str,
    pub region: &'a str,
    /// The service in the request's signing scope. A request with no credentials has none.
    pub signed_for: Option<&'a str>,
}

impl<'a> Caller<'a> {
    pub(crate) fn unsigned(config: &'a Config) -> Self {
        Self {
            account: &config.account,
            region: &config.region,
            signed_for: None,
        }
    }

    /// The one place where a request gets its account and region. Any signature has been checked before.
    ///
    /// The scope gives the region. On a server without keys, an access key id of twelve digits is taken as the account.
    pub(crate) fn identify<B>(
        config: &'a Config,
        request: &'a http::Request<B>,
        form: Option<&'a Form>,
    ) -> Self {
        let (mut caller, identity) = (Self::unsigned(config), Identity::of(request));
        if matches!(identity, Identity::Anonymous) {
            return caller;
        }
        let credential = header(request, AUTHORIZATION)
            .and_then(|text| Some(text.split_once("Credential=")?.1))
            .or_else(|| form?.get("X-Amz-Credential"));
        let mut scope = credential.unwrap_or_default().split('/');
        if let (Some(key), Some(region), Some(service)) = (scope.next(), scope.nth(1), scope.next())
        {
            caller.signed_for = Some(service);
            if is_account(key) {
                caller.account = key;
            }
            if is_region(region) {
                caller.region = region;
            }
        }
        if let Identity::Key(key) = identity {
            caller.account = &key.account;
        }
        caller
    }

    /// The ARN of one of the caller's own resources.
    pub(crate) fn arn(&self, service: &str, name: &str) -> String {
        arn::build(service, self.region, self.account, name)
    }
}

/// The context of one operation.
#[derive(Clone)]
pub struct Call<'a> {
    pub caller: Caller<'a>,
    /// The operation's name, if it came as a request.
    pub action: &'a str,
    scheme: &'a str,
    host: &'a str,
    /// Names the queue when a Query request has no `QueueUrl`.
    pub(crate) path: &'a str,
    pub(crate) trace_header: Option<&'a str>,
    /// Whether the answer will be XML, which cannot carry every character.
    pub(crate) answers_in_xml: bool,
    /// Set if a key's permissions apply.
    pub(crate) authorizer: Option<Authorizer<'a>>,
    /// Set if it came as a request.
    pub(crate) record: Option<&'a RequestRecord>,
}

impl<'a> Call<'a> {
    /// The access key that made the call, on a server with keys.
    pub(crate) fn key_id(&self) -> Option<&'a str> {
        self.authorizer.as_ref().map(|it| it.key.id.as_str())
    }

    /// A call whose answers hold links that start with `base_url`.
    pub fn new(caller: Caller<'a>, base_url: &'a str) -> Self {
        let (scheme, host) = base_url.split_once("://").unwrap_or(("http", base_url));
        Self {
            caller,
            action: "",
            scheme,
            host,
            path: "/",
            trace_header: None,
            answers_in_xml: false,
            authorizer: None,
            record: None,
        }
    }

    pub(crate) fn of_request<B>(
        config: &'a Config,
        request: &'a http::Request<B>,
        form: Option<&'a Form>,
        action: &'a str,
    ) -> Self {
        let mut call = Self::new(Caller::identify(config, request, form), &config.base_url);
        if let Some(host) = header(request, HOST).filter(|host| !host.is_empty()) {
            let is_https = request.extensions().get() == Some(&Scheme::HTTPS)
                || header(request, "x-forwarded-proto") == Some("https");
            // Behind a proxy, only the configured base knows the scheme and path of the public address.
            if call.host.split('/').next() != Some(host) {
                (call.scheme, call.host) = ("http", host);
            }
            if is_https {
                call.scheme = "https";
            }
        }
        call.action = action;
        call.path = request.uri().path();
        call.trace_header =
            header(request, "x-amzn-trace-id").filter(|text| text.len() <= TRACE_HEADER_BYTES_MAX);
        call.answers_in_xml = Protocol::of(request) == Protocol::Query;
        call
    }

    /// This server's address as the caller used it, followed by `parts`.
    pub(crate) fn link(&self, parts: &[&str]) -> String {
        let all = [self.scheme, "://", self.host]
            .into_iter()
            .chain(parts.iter().copied());
        let mut link = String::with_capacity(all.clone().map(str::len).sum());
        link.extend(all);
        link
    }
}

pub(crate) fn header<B>(
    request: &http::Request<B>,
    name: impl http::header::AsHeaderName,
) -> Option<&str> {
    request.headers().get(name)?.to_str().ok()
}
