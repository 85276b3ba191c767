//! The web console's files. They hold no data, so they need no key.

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};

use crate::reply::reply;

/// The page may load and call nothing but this server, and no string may become markup or script.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("../web/", $path)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "index.html",
    "icon.svg",
    "base.css",
    "map.css",
    "parts.css",
    "phone.css",
    "api.js",
    "app.js",
    "composer.js",
    "connection.js",
    "dialogs.js",
    "dom.js",
    "editor.js",
    "format.js",
    "graphs.js",
    "messages.js",
    "overview.js",
    "parts.js",
    "session.js",
    "tables.js",
    "actions/choices.js",
    "actions/jobs.js",
    "actions/messages.js",
    "actions/queues.js",
    "actions/redrive.js",
    "actions/settings.js",
    "actions/subscriptions.js",
    "actions/topics.js",
    "actions/transfer.js",
    "pages/blocked.js",
    "pages/job-file.js",
    "pages/jobs.js",
    "pages/map.js",
    "pages/queues.js",
    "pages/sql.js",
    "pages/topics.js",
];

pub fn find(path: &str) -> Option<Response<Bytes>> {
    let wanted = match path.strip_prefix("/console")? {
        "" | "/" => "index.html",
        rest => rest.strip_prefix('/')?,
    };
    let (_, text) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let media_type = match wanted.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let mut response = reply(StatusCode::OK, media_type, *text);
    response.headers_mut().insert(
        header::CONTENT_SECURITY_POLICY,
        HeaderValue::from_static(POLICY),
    );
    Some(response)
}
