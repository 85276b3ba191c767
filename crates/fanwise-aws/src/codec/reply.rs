//! Wraps an operation's outcome in an HTTP response of the request's protocol.

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue};
use http::{Request, Response, StatusCode};
use serde::Serialize;
use uuid::Uuid;

use super::query_json;
use super::xml::Xml;
use crate::call::header;
use crate::error::Service;
use crate::{Code, Error, Result};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-amzn-requestid");
const QUERY_ERROR: HeaderName = HeaderName::from_static("x-amzn-query-error");

/// Room for the usual answer, so that the buffer seldom grows.
const CAPACITY: usize = 2 * 1024;

#[derive(Clone, Copy)]
pub struct Reply<'a> {
    pub service: Service,
    pub action: &'a str,
    pub protocol: Protocol,
}

/// The form of an answer.
#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    /// SQS's JSON protocol.
    Json,
    /// The Query protocol's usual XML.
    Query,
    /// The Query protocol's answer to `Accept: application/json`.
    QueryJson,
}

impl Protocol {
    pub fn of<B>(request: &Request<B>) -> Self {
        let preferred = header(request, ACCEPT).and_then(|it| it.split([',', ';']).next());
        if request.headers().contains_key("x-amz-target") {
            Self::Json
        } else if preferred.is_some_and(|it| it.trim().eq_ignore_ascii_case("application/json")) {
            Self::QueryJson
        } else {
            Self::Query
        }
    }
}

impl<'a> Reply<'a> {
    /// An output of `()` stands for an operation that has no result.
    pub fn success<T: Serialize>(self, output: &T) -> Result<Response<Bytes>> {
        self.success_of_size(output, CAPACITY)
    }

    /// For an answer of up to about `bytes`, which is then written without being moved.
    pub fn success_of_size<T: Serialize>(
        self,
        output: &T,
        bytes: usize,
    ) -> Result<Response<Bytes>> {
        let (id, has_result) = (RequestId::new(), size_of::<T>() > 0);
        if self.protocol == Protocol::Json {
            let mut body = Vec::with_capacity(bytes);
            match has_result {
                true => fanwise_json::write(output, &mut body).map_err(Error::internal)?,
                false => body.extend(b"{}"),
            }
            return Ok(self.response(StatusCode::OK, &id, body));
        }
        if self.protocol == Protocol::QueryJson {
            let result = serde_json::to_value(output).map_err(Error::internal)?;
            let body = query_json::success(self.service, self.action, result, id.as_str());
            return Ok(self.response(StatusCode::OK, &id, body.to_string().into_bytes()));
        }
        let (mut xml, action) = (self.document(self.action, bytes), self.action);
        // The service's model gives these two an empty result, and SDKs look for its element.
        if has_result || matches!(action, "TagResource" | "UntagResource") {
            xml.push(&["<", action, "Result>"]);
            let start = xml.out.len();
            xml.fields(output)?;
            if xml.out.len() == start {
                xml.out.insert(start - 1, '/');
            } else {
                xml.push(&["</", action, "Result>"]);
            }
        }
        xml.push(&[
            "<ResponseMetadata><RequestId>",
            id.as_str(),
            "</RequestId></ResponseMetadata></",
            action,
            "Response>",
        ]);
        Ok(self.response(StatusCode::OK, &id, xml.out.into_bytes()))
    }

    pub fn failure(self, error: &Error) -> Response<Bytes> {
        let (id, code, fault) = (
            RequestId::new(),
            &*error.code.query_code(self.service),
            error.code.fault(),
        );
        tracing::debug!(action = self.action, code, "refused");
        if self.protocol == Protocol::Json {
            let shape = format!("com.amazonaws.sqs#{}", error.code.json_shape());
            let body = serde_json::json!({"__type": shape, "message": error.message});
            let mut response =
                self.response(error.code.status(), &id, body.to_string().into_bytes());
            let header = HeaderValue::try_from(format!("{code};{fault}")).ok();
            response
                .headers_mut()
                .extend(header.map(|value| (QUERY_ERROR, value)));
            return response;
        }
        let message = match error.code {
            Code::QueueDoesNotExist => "The specified queue does not exist for this wsdl version.",
            _ => &error.message,
        };
        if self.protocol == Protocol::QueryJson {
            let details = serde_json::json!({"Code": code, "Message": message, "Type": fault});
            let body = serde_json::json!({"Error": details, "RequestId": id.as_str()});
            return self.response(error.code.status(), &id, body.to_string().into_bytes());
        }
        let mut xml = self.document("Error", CAPACITY);
        xml.push(&["<Error><Type>", fault, "</Type><Code>", code, "</Code>"]);
        xml.text("Message", message);
        let detail = if self.service == Service::Sqs {
            "<Detail/>"
        } else {
            ""
        };
        xml.push(&[
            detail,
            "</Error><RequestId>",
            id.as_str(),
            "</RequestId></ErrorResponse>",
        ]);
        self.response(error.code.status(), &id, xml.out.into_bytes())
    }

    /// What SQS answers, always in XML, at a queue's URL if the request names no action.
    pub fn unknown_operation() -> Response<Bytes> {
        let reply = Self {
            service: Service::Sqs,
            action: "",
            protocol: Protocol::Query,
        };
        let body = b"<UnknownOperationException/>".to_vec();
        reply.response(StatusCode::NOT_FOUND, &RequestId::new(), body)
    }

    fn document(self, root: &str, bytes: usize) -> Xml<'a> {
        let namespace = match self.service {
            Service::Sns => "http://sns.amazonaws.com/doc/2010-03-31/",
            Service::Sqs => "http://queue.amazonaws.com/doc/2012-11-05/",
            Service::Sts => "https://sts.amazonaws.com/doc/2011-06-15/",
        };
        let mut xml = Xml {
            out: String::with_capacity(bytes),
            service: self.service,
            action: self.action,
        };
        xml.push(&[
            "<?xml version=\"1.0\"?><",
            root,
            "Response xmlns=\"",
            namespace,
            "\">",
        ]);
        xml
    }

    fn response(self, status: StatusCode, id: &RequestId, body: Vec<u8>) -> Response<Bytes> {
        let content_type = match self.protocol {
            Protocol::Json => const { HeaderValue::from_static("application/x-amz-json-1.0") },
            Protocol::Query => const { HeaderValue::from_static("text/xml") },
            Protocol::QueryJson => const { HeaderValue::from_static("application/json") },
        };
        let mut response = Response::new(body.into());
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, content_type);
        if let Ok(id) = HeaderValue::from_bytes(&id.0) {
            headers.insert(REQUEST_ID, id);
        }
        response
    }
}

struct RequestId([u8; uuid::fmt::Hyphenated::LENGTH]);

impl RequestId {
    fn new() -> Self {
        let mut text = [0; _];
        random_uuid().hyphenated().encode_lower(&mut text);
        Self(text)
    }

    fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}

pub fn random_uuid() -> Uuid {
    uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid()
}
