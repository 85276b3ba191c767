//! Wildcard patterns, matched in time that is at most the product of the two lengths.

/// Whether `text` fits `pattern`, in which `*` stands for any run of characters.
pub fn matches(pattern: &str, text: &str) -> bool {
    fits(pattern, text, |wanted, given| wanted == given)
}

/// As [`matches()`], in any letter case.
pub fn matches_action(pattern: &str, action: &str) -> bool {
    fits(pattern, action, |wanted, given| {
        wanted.eq_ignore_ascii_case(&given)
    })
}

/// In a policy, `?` also stands for any one character.
pub(crate) fn matches_in_policy(pattern: &str, text: &str) -> bool {
    fits(pattern, text, |wanted, given| {
        wanted == '?' || wanted == given
    })
}

fn fits(pattern: &str, text: &str, same: impl Fn(char, char) -> bool) -> bool {
    let (mut pattern, mut text) = (pattern.chars(), text.chars());
    // Only the latest star ever needs to take more.
    let mut star = None;
    loop {
        let wanted = pattern.next();
        if wanted == Some('*') {
            if pattern.as_str().is_empty() {
                return true;
            }
            star = Some((pattern.clone(), text.clone()));
            continue;
        }
        match (wanted, text.next(), &mut star) {
            (None, None, _) => return true,
            (Some(wanted), Some(given), _) if same(wanted, given) => {}
            (_, Some(_), Some((after_star, rest))) => {
                rest.next();
                (pattern, text) = (after_star.clone(), rest.clone());
            }
            _ => return false,
        }
    }
}
