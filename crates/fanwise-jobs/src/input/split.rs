//! Finds the events in a message that holds a JSON array of them, or several lines of them. Pure.

use std::ops::Range;

use serde_json::value::RawValue;

/// Where each event lies in `body`. `None` if the body is to be taken whole: it is one event, or holds no object.
#[inline]
pub(super) fn split(body: &str) -> Option<Vec<Range<usize>>> {
    match body.starts_with('{') && memchr::memchr(b'\n', body.trim_end().as_bytes()).is_none() {
        true => None,
        false => split_slowly(body),
    }
}

fn split_slowly(body: &str) -> Option<Vec<Range<usize>>> {
    let text = body.strip_prefix('\u{feff}').unwrap_or(body).trim();
    let values = serde_json::Deserializer::from_str(text).into_iter();
    let values = match values.map(|it| it.map(RawValue::get)).collect() {
        Ok::<Vec<_>, _>(values) => values,
        Err(_) => lines(text)?,
    };
    if matches!(values[..], [only] if !only.starts_with('[')) {
        return None;
    }
    let mut events = Vec::new();
    for value in &values {
        match serde_json::from_str::<Vec<&RawValue>>(value) {
            Ok(items) => events.extend(items.into_iter().map(RawValue::get)),
            Err(_) => events.push(value),
        }
    }
    let is_empty_array = events.is_empty() && !values.is_empty();
    let range = |event: &&str| {
        let start = event.as_ptr().addr() - body.as_ptr().addr();
        start..start + event.len()
    };
    (is_empty_array || events.iter().any(|it| it.starts_with('{')))
        .then(|| events.iter().map(range).collect())
}

/// The lines of a text that is not all JSON, unless they are those of one broken document.
fn lines(text: &str) -> Option<Vec<&str>> {
    let lines = text.lines().filter(|it| !it.trim().is_empty());
    let is_object =
        |line: &str| line.starts_with('{') && serde_json::from_str::<&RawValue>(line).is_ok();
    // A document that spans lines indents the objects in it, or else starts with a bracket that it leaves open.
    let first = lines.clone().next()?.trim_end();
    let opens_document =
        first.starts_with('[') || first.starts_with('{') && first.ends_with(['{', '[', ',', ':']);
    (!opens_document && lines.clone().any(is_object)).then(|| lines.map(str::trim).collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_body_is_split_only_if_it_holds_events() {
        #[rustfmt::skip]
        let cases: [(&str, Option<&[&str]>); 14] = [
            ("{\"v\":1}\r\n", None),
            ("{\n  \"v\": [\n    {}\n  ]\n}", None),
            ("", None),
            ("[1, 2]", None),
            ("plain\ntext", None),
            ("[{\"v\":1},\n{\"v\":2}", None),
            ("{\"v\":\n{\"w\":2}", None),
            ("[]", Some(&[])),
            ("\u{feff} [ {\"v\":1} , 5 ]", Some(&["{\"v\":1}", "5"])),
            ("{\"v\":1}\r\n\r\n{\"v\":2}\r\n", Some(&["{\"v\":1}", "{\"v\":2}"])),
            ("{\n\"v\":1}\n{\n\"v\":2}", Some(&["{\n\"v\":1}", "{\n\"v\":2}"])),
            ("[{}]\n[{},{}]", Some(&["{}", "{}", "{}"])),
            ("{\"v\":1}\noops\n{\"v\":2}", Some(&["{\"v\":1}", "oops", "{\"v\":2}"])),
            ("{\"v\":1\n{\"v\":2}", Some(&["{\"v\":1", "{\"v\":2}"])),
        ];
        for (body, expected) in cases {
            let events =
                super::split(body).map(|all| Vec::from_iter(all.into_iter().map(|at| &body[at])));
            assert_eq!(events.as_deref(), expected, "{body:?}");
        }
    }
}
