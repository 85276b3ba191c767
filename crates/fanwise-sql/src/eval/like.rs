//! T-SQL's LIKE patterns: `%`, `_`, `[a-c]` and `[^a]`.

/// Takes time proportional to text times pattern at worst, since only the latest `%` is ever retried.
pub(super) fn matches(mut text: &str, mut pattern: &str) -> bool {
    let mut retry: Option<(&str, &str)> = None;
    loop {
        if let Some(rest) = pattern.strip_prefix('%') {
            if rest.is_empty() {
                return true;
            }
            (pattern, retry) = (rest, Some((text, rest)));
            continue;
        }
        let mut chars = text.chars();
        let Some(next) = chars.next() else {
            return pattern.is_empty();
        };
        if let Some(rest) = match_one(pattern, next) {
            (text, pattern) = (chars.as_str(), rest);
            continue;
        }
        let Some((from, after_percent)) = retry else {
            return false;
        };
        let mut from = from.chars();
        from.next();
        (text, pattern) = (from.as_str(), after_percent);
        // What follows the `%` can only match where its first letter stands.
        if let [letter, ..] = pattern.as_bytes()
            && letter.is_ascii_alphanumeric()
        {
            let Some(at) = text.bytes().position(|byte| byte == *letter) else {
                return false;
            };
            text = &text[at..];
        }
        retry = Some((text, pattern));
    }
}

/// PATINDEX: where the part after a leading `%` first matches, from 1; or 0.
pub(super) fn position(text: &str, pattern: &str) -> usize {
    if !matches(text, pattern) {
        return 0;
    }
    let body = pattern.trim_start_matches('%');
    text.char_indices()
        .position(|(at, _)| matches(&text[at..], body))
        .map_or(1, |index| index + 1)
}

/// The rest of the pattern, if its first element accepts `c`.
fn match_one(pattern: &str, c: char) -> Option<&str> {
    let mut chars = pattern.chars();
    let first = chars.next()?;
    if first == '['
        && let Some((class, rest)) = chars.as_str().split_once(']')
    {
        let accepted = match class.strip_prefix('^') {
            Some(excluded) if !excluded.is_empty() => !in_class(excluded, c),
            _ => in_class(class, c),
        };
        return accepted.then_some(rest);
    }
    (first == '_' || first == c).then_some(chars.as_str())
}

fn in_class(class: &str, c: char) -> bool {
    let mut chars = class.chars();
    while let Some(low) = chars.next() {
        let (mut ahead, mut high) = (chars.clone(), low);
        if let (Some('-'), Some(end)) = (ahead.next(), ahead.next()) {
            (chars, high) = (ahead, end);
        }
        if (low..=high).contains(&c) {
            return true;
        }
    }
    false
}
