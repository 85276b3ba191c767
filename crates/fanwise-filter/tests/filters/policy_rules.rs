//! What policies match, and how they explain a miss.

use fanwise_filter::{Candidate, Filter, Scope};

use crate::{attribute, body_policy, rows, takes, with_body, with_strings};

/// Terms | values they accept | values they turn away.
const TERMS: &str = r#"
    "a", "5"                            | "a", "5", "\u0061", ["b", "a"]  | "A", "ab", 5, null, [], ["b"]
    ""                                  | ""                              | " ", null
    5, 0                                | 5, 5.0, 0.5e1, -0.0, [1, 5]     | "5", 5.00001, false
    true                                | true                            | "true", false, 1
    null                                | null, [1, null]                 | "null", "", 0, []
    {"prefix": "né"}                    | "né", "née"                     | "n", "Né", "ané"
    {"prefix": "1"}                     | "12"                            | 12
    {"suffix": ".png"}                  | ".png", "a.png"                 | "png", "a.PNG"
    {"equals-ignore-case": "Été"}       | "ÉTÉ", "été"                    | "ete", "étés"
    {"equals-ignore-case": "ΟΔΟΣ"}      | "οδος"                          | "οδο"
    {"wildcard": "a*z"}                 | "az", "a*z", "azz"              | "a", "za", "azb"
    {"wildcard": "ab*ba"}               | "abba"                          | "aba"
    {"wildcard": "*a*b*"}               | "ab", "xbaxbx"                  | "ba"
    {"wildcard": "*"}                   | "", "x"                         | 1, null
    {"wildcard": "a\\*\\\\"}            | "a*\\"                          | "ab\\", "a*\\b"
    {"anything-but": "a"}               | "b", "", 1, null, ["a", "b"]    | "a", ["a"], []
    {"anything-but": ["b", "a"]}        | "c", ["a", "c"]                 | "a", "b", ["a", "b"]
    {"anything-but": [5, 0]}            | 3, "5"                          | 5.0, 0, -0.0
    {"anything-but": {"prefix": "a"}}   | "ba"                            | "ab"
    {"anything-but": {"suffix": "a"}}   | "ab"                            | "ba"
    {"anything-but": {"wildcard": "*a*"}} | "b"                           | "bab"
    {"numeric": ["=", 301.5]}           | 3.015e2                         | 301, "301.5"
    100.123456789                       | 100.1234567, 100.12346          | 100.12345, 100.12347
    {"numeric": ["<", 0]}               | -0.00001, -1e9                  | 0, -0.0, "-1"
    {"numeric": ["<=", 0]}              | 0, -0.0                         | 0.00001
    {"numeric": [">=", 1700000000000]}  | 1700000000000                   | 1699999999999
    {"numeric": [">", 0, "<=", 150]}    | 0.00001, 150                    | 0, 150.00001, [-1, 151]
    {"cidr": "10.0.0.7/24"}             | "10.0.0.0", "10.0.0.255"        | "10.0.1.0", "10.0.0.256", "::1"
    {"cidr": "2001:db8::/32"}           | "2001:0DB8:1:0:0:0:0:1"         | "2001:db9::", "10.0.0.1"
    {"exists": true}                    | "a", 0, false, [1]              | "", null, []
    {"exists": false}                   | []                              | "a", "", null, [1]
    {"exists": false}, "a"              | "a", [], ["b", "a"]             | "b"
"#;

#[test]
fn terms_mean_the_same_in_both_scopes() {
    for [terms, accepted, refused] in rows(TERMS) {
        let policy = format!(r#"{{"k": [{terms}]}}"#);
        let on_attributes = Filter::policy(&policy, Scope::Attributes).unwrap();
        for (values, wanted) in [(accepted, true), (refused, false)] {
            let list = format!("[{values}]");
            for raw in serde_json::from_str::<Vec<&serde_json::value::RawValue>>(&list).unwrap() {
                let body = format!(r#"{{"k": {raw}}}"#);
                assert_eq!(
                    takes(&body_policy(&policy), &with_body(&body)),
                    wanted,
                    "{policy} on {body}"
                );
                let (data_type, value) = match serde_json::from_str(raw.get()).unwrap() {
                    serde_json::Value::String(text) => ("String", text),
                    serde_json::Value::Number(_) => ("Number", raw.to_string()),
                    serde_json::Value::Array(_) => ("String.Array", raw.to_string()),
                    _ => ("String.Array", format!("[{raw}]")),
                };
                let message = Candidate::new(b"", vec![attribute("k", data_type, &value)]);
                assert_eq!(
                    takes(&on_attributes, &message),
                    wanted,
                    "{policy} on {data_type} {value}"
                );
            }
        }
    }
}

const BODIES: &str = r#"
    {}                                   | not json                                 | yes
    {"a":[{"exists":false}]}             | not json                                 | no
    {"a":[{"exists":false}]}             | {}                                       | yes
    {"a":[1]}                            | [{"a":1}]                                | no
    {"a":[1]}                            | {"a":1} x                                | no
    {"a":[1]}                            | {"a":1,"b":[}                            | no
    {"a":[null]}                         | {"b":1}                                  | no
    {"a":[{"anything-but":1}]}           | {"b":1}                                  | no
    {"a":[1],"b":[2]}                    | {"a":1}                                  | no
    {"a":[{"exists":true}]}              | {"a":{"b":1}}                            | no
    {"a":[{"exists":false}]}             | {"a":{"b":1}}                            | yes
    {"a":{"b":[{"exists":false}]}}       | {"c":1}                                  | yes
    {"a.b.c":[1]}                        | {"a":{"b.c":1}}                          | yes
    {"a":{"b":{"c":[1]}}}                | {"a.b":{"c":1}}                          | yes
    {"ab":[1]}                           | {"a":{"b":1}}                            | no
    {"a":{"b":[1],"c":[2]}}              | {"a.b":1,"a":{"c":2}}                    | yes
    {"a":{"b":[1]}}                      | {"a":[[{"b":2}],[{"b":[[1]]}]]}          | yes
    {"a":{"b":[1],"c":[2]}}              | {"a":[{"b":1,"c":1},{"b":1,"c":2}]}      | yes
    {"a":{"b":[1],"c":[2]}}              | {"a":[{"b":1,"c":1},{"b":2,"c":2}]}      | no
    {"a":{"b":[1],"c":[{"exists":false}]}} | {"a":[{"b":2,"c":1},{"b":1}]}          | yes
    {"a":{"b":[1],"c":[{"exists":false}]}} | {"a":[{"b":1,"c":1},{"b":2}]}          | no
    {"a":[1],"$or":[{"b":[1]},{"c":[1]}]} | {"a":1,"c":1}                           | yes
    {"a":[1],"$or":[{"b":[1]},{"c":[1]}]} | {"b":1,"c":1}                           | no
    {"a":{"$or":[{"b":[1]},{"$or":[{"c":[1]},{"d":[1]}]}]}} | {"a":{"d":1}}         | yes
    {"$or":[{"prefix":"a"},{"prefix":"b"}]} | {"$or":"bc"}                          | yes
    {"a":[{"prefix":"cut"}]}             | {"\ud83d":1e999,"a":"cut \ud83d"}        | yes
"#;

#[test]
fn body_policies_follow_nesting_arrays_and_or() {
    for [policy, body, wanted] in rows(BODIES) {
        assert_eq!(
            takes(&body_policy(policy), &with_body(body)),
            wanted == "yes",
            "{policy} on {body}"
        );
    }
}

const ATTRIBUTES: &str = r#"
    {"k":["a"]}                | k | String.label       | a     | yes
    {"k":["a"]}                | K | String             | a     | no
    {"k":[5]}                  | k | Number.int         | +05.0 | yes
    {"k":["a"]}                | k | String.Array.label | ["a"] | yes
    {"k":["a"]}                | k | String.Arrays      | ["a"] | no
    {"k":["[a"]}               | k | String.Array       | [a    | yes
    {"k":[{"exists":true}]}    | k | Binary.png         | a     | no
    {"k":[{"exists":false}]}   | j | String             | a     | yes
    {"k.j":["a"]}              | k.j | String           | a     | yes
"#;

#[test]
fn attribute_policies_mind_the_data_type() {
    for [policy, name, data_type, value, wanted] in rows(ATTRIBUTES) {
        let message = Candidate::new(br#"{"k":"a"}"#, vec![attribute(name, data_type, value)]);
        assert_eq!(
            takes(
                &Filter::policy(policy, Scope::Attributes).unwrap(),
                &message
            ),
            wanted == "yes",
            "{policy} {data_type}"
        );
    }
}

#[test]
fn only_the_empty_policy_takes_a_message_with_no_attributes() {
    for (policy, wanted) in [
        ("", true),
        (" { } ", true),
        (r#"{"k":[{"exists":false}]}"#, false),
    ] {
        let filter = Filter::policy(policy, Scope::Attributes).unwrap();
        assert_eq!(
            (takes(&filter, &with_strings(&[])), filter.is_empty()),
            (wanted, wanted)
        );
    }
}

const EXPLANATIONS: &str = r#"
    {"a":[1]}               | x                         | The policy reads the body, which is not a JSON object.
    {"a":[1],"b":{"c":[2]}} | {"a":1}                   | The body field "b.c" is missing, but the policy wants [2].
    {"a":[{"exists":true}]} | {"a":[{"b":1}]}           | The body field "a" holds an object, and a policy matches only the leaves inside one, but the policy wants [{"exists":true}].
    {"a":[1]}               | {"a":[]}                  | The body field "a" is an empty array, which counts as missing, but the policy wants [1].
    {"a":["1"]}             | {"a":1}                   | The body field "a" is the number 1, but the policy wants ["1"].
    {"a":[1]}               | {"a":["p","q","r","s"]}   | The body field "a" holds "p", "q", "r", …, but the policy wants [1].
    {"a":{"b":[1],"c":[1]}} | {"a":[{"b":1},{"c":1}]}   | The policy's keys each match, but not in the same element of an array.
    {"a":[1],"$or":[{"b":[1]},{"c":[1]}]} | {}          | The body field "a" is missing, but the policy wants [1].
"#;

#[test]
fn explanations_name_the_key_its_value_and_what_was_wanted() {
    for [policy, body, wanted] in rows(EXPLANATIONS) {
        assert_eq!(
            body_policy(policy).explain(&with_body(body)).unwrap(),
            wanted
        );
    }
}
