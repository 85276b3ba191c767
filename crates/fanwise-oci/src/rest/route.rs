//! Every operation, with its method, its path and the action that a key needs for it.

use http::Method;

use crate::{Code, Error, Result};

macro_rules! operations {
    ($($name:ident: $method:literal $path:pat => $action:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Operation { $($name),* }

        /// Every operation, in the order that a record's index refers to.
        pub const OPERATIONS: &[&str] = &[$(stringify!($name)),*];

        /// The action of each operation, in the same order.
        pub const ACTIONS: &[&str] = &[$($action),*];

        fn find(method: &str, segments: &[&str]) -> Option<Operation> {
            match (method, segments) {
                $(($method, $path) => Some(Operation::$name),)*
                _ => None,
            }
        }
    };
}

operations! {
    CreateQueue: "POST" ["queues"] => "oci:CreateQueue",
    ListQueues: "GET" ["queues"] => "oci:ListQueues",
    GetQueue: "GET" ["queues", _] => "oci:GetQueue",
    UpdateQueue: "PUT" ["queues", _] => "oci:UpdateQueue",
    DeleteQueue: "DELETE" ["queues", _] => "oci:DeleteQueue",
    ChangeQueueCompartment: "POST" ["queues", _, "actions", "changeCompartment"] => "oci:ChangeQueueCompartment",
    PurgeQueue: "POST" ["queues", _, "actions", "purge"] => "oci:PurgeQueue",
    CreateConsumerGroup: "POST" ["consumerGroups"] => "oci:CreateConsumerGroup",
    ListConsumerGroups: "GET" ["consumerGroups"] => "oci:ListConsumerGroups",
    GetConsumerGroup: "GET" ["consumerGroups", _] => "oci:GetConsumerGroup",
    UpdateConsumerGroup: "PUT" ["consumerGroups", _] => "oci:UpdateConsumerGroup",
    DeleteConsumerGroup: "DELETE" ["consumerGroups", _] => "oci:DeleteConsumerGroup",
    ListWorkRequests: "GET" ["workRequests"] => "oci:ListWorkRequests",
    GetWorkRequest: "GET" ["workRequests", _] => "oci:GetWorkRequest",
    ListWorkRequestErrors: "GET" ["workRequests", _, "errors"] => "oci:GetWorkRequest",
    ListWorkRequestLogs: "GET" ["workRequests", _, "logs"] => "oci:GetWorkRequest",
    PutMessages: "POST" ["queues", _, "messages"] => "oci:PutMessages",
    GetMessages: "GET" ["queues", _, "messages"] => "oci:GetMessages",
    DeleteMessage: "DELETE" ["queues", _, "messages", _] => "oci:DeleteMessage",
    UpdateMessage: "PUT" ["queues", _, "messages", _] => "oci:UpdateMessage",
    DeleteMessages: "POST" ["queues", _, "messages", "actions", "deleteMessages"] => "oci:DeleteMessage",
    UpdateMessages: "POST" ["queues", _, "messages", "actions", "updateMessages"] => "oci:UpdateMessage",
    GetStats: "GET" ["queues", _, "stats"] => "oci:GetStats",
    ListChannels: "GET" ["queues", _, "channels"] => "oci:ListChannels",
}

/// What a method and path name.
#[derive(Clone, Copy)]
pub struct Route<'a> {
    pub operation: Operation,
    /// Of the queue, consumer group or work request. Empty if the path has none.
    pub id: &'a str,
    /// Only for an operation on one message.
    pub receipt: &'a str,
}

impl<'a> Route<'a> {
    /// `segments` are the decoded parts of the path after the API's version.
    pub fn parse(method: &Method, segments: &[&'a str]) -> Result<Self> {
        if let Some(operation) = find(method.as_str(), segments) {
            let [id, receipt] = [1, 3].map(|at| segments.get(at).copied().unwrap_or_default());
            return Ok(Self {
                operation,
                id,
                receipt,
            });
        }
        let (path, methods) = (segments.join("/"), ["GET", "POST", "PUT", "DELETE"]);
        if methods.iter().any(|it| find(it, segments).is_some()) {
            let message = format!("{method} is not allowed on /{path}");
            return Err(Error::new(Code::MethodNotAllowed, message));
        }
        let message = format!("the Queue API has no path /{path}");
        Err(Error::new(Code::NotAuthorizedOrNotFound, message))
    }
}
