//! Reads an expression by recursive descent. The limit on length also bounds the recursion.

use std::sync::Arc;

use super::{Check, Comparison, Decimal, Expression, Test};
use crate::{FilterError, excerpt::quoted};

const CHARS_MAX: usize = 256;

type Parsed<T> = Result<T, FilterError>;

/// `None` is the blank expression.
pub(crate) fn parse(text: &str) -> Parsed<Option<Expression>> {
    let length = text.chars().count();
    if length > CHARS_MAX {
        return Err(FilterError(format!(
            "Invalid filter: it has {length} characters, and the limit is {CHARS_MAX}"
        )));
    }
    let mut parser = Parser {
        text,
        rest: text.trim_start(),
    };
    if parser.rest.is_empty() {
        return Ok(None);
    }
    let expression = parser.or()?;
    if !parser.rest.is_empty() {
        return Err(parser.expected("AND, OR or the end of the filter"));
    }
    Ok(Some(expression))
}

struct Parser<'t> {
    text: &'t str,
    /// What is unread. Between tokens it starts with no white space.
    rest: &'t str,
}

fn leading(text: &str, belongs: impl Fn(char) -> bool) -> &str {
    &text[..text.find(|next| !belongs(next)).unwrap_or(text.len())]
}

fn is_word(next: char) -> bool {
    next.is_ascii_alphanumeric() || next == '_' || next == '-'
}

impl Parser<'_> {
    fn or(&mut self) -> Parsed<Expression> {
        self.series("OR", Self::and, Expression::Any)
    }

    fn and(&mut self) -> Parsed<Expression> {
        self.series("AND", Self::unary, Expression::All)
    }

    fn series(
        &mut self,
        separator: &str,
        part: fn(&mut Self) -> Parsed<Expression>,
        join: fn(Vec<Expression>) -> Expression,
    ) -> Parsed<Expression> {
        let mut parts = vec![part(self)?];
        while self.take_word(separator) {
            parts.push(part(self)?);
        }
        Ok(if parts.len() == 1 {
            parts.remove(0)
        } else {
            join(parts)
        })
    }

    fn unary(&mut self) -> Parsed<Expression> {
        if self.take_word("NOT") {
            Ok(Expression::Not(Box::new(self.unary()?)))
        } else if self.take("(") {
            let inner = self.or()?;
            self.require(")", "AND, OR or \")\"")?;
            Ok(inner)
        } else if self.take_word("hasPrefix") {
            self.call(Check::Prefix)
        } else if self.take_word("hasSuffix") {
            self.call(Check::Suffix)
        } else if self.rest.starts_with(':') {
            self.comparison()
        } else {
            Err(self.expected("a key such as :name, NOT, hasPrefix, hasSuffix or \"(\""))
        }
    }

    fn call(&mut self, check: fn(String) -> Check) -> Parsed<Expression> {
        self.require("(", "\"(\"")?;
        let key = self.key()?;
        self.require(",", "\",\"")?;
        let check = check(self.string()?);
        self.require(")", "\")\"")?;
        Ok(Expression::Test(Test { key, check }))
    }

    fn comparison(&mut self) -> Parsed<Expression> {
        const ORDERINGS: [(&str, Comparison); 4] = [
            ("<=", Comparison::AtMost),
            ("<", Comparison::Less),
            (">=", Comparison::AtLeast),
            (">", Comparison::Greater),
        ];
        let key = self.key()?;
        let negated = self.take("!=");
        let check = if negated || self.take("=") {
            if self.rest.starts_with('"') {
                Check::Equals(self.string()?)
            } else {
                Check::Compare(
                    Comparison::Equal,
                    self.number("a string in double quotes or a number")?,
                )
            }
        } else if let Some((_, comparison)) =
            ORDERINGS.into_iter().find(|(symbol, _)| self.take(symbol))
        {
            Check::Compare(comparison, self.number("a number")?)
        } else {
            Check::Present
        };
        let test = Expression::Test(Test { key, check });
        Ok(if negated {
            Expression::Not(Box::new(test))
        } else {
            test
        })
    }

    fn key(&mut self) -> Parsed<Arc<str>> {
        self.require_char(':', "a key such as :name")?;
        if !self
            .rest
            .starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        {
            return Err(self.expected("a letter or \"_\" to start the key"));
        }
        let key = leading(self.rest, is_word);
        self.take(key);
        Ok(key.into())
    }

    fn string(&mut self) -> Parsed<String> {
        self.require_char('"', "a string in double quotes")?;
        let mut string = String::new();
        loop {
            let plain = leading(self.rest, |next| next != '"' && next != '\\');
            string.push_str(plain);
            self.rest = &self.rest[plain.len()..];
            if self.take("\"") {
                return Ok(string);
            }
            self.require_char('\\', "a closing double quote")?;
            let after = self.rest.strip_prefix(['"', '\\']);
            let after = after.ok_or_else(|| {
                self.expected("a double quote or a backslash after the backslash")
            })?;
            string.push_str(&self.rest[..1]);
            self.rest = after;
        }
    }

    fn number(&mut self, expectation: &str) -> Parsed<Decimal> {
        let digits_from =
            |start: usize| leading(&self.rest[start..], |next| next.is_ascii_digit()).len();
        let sign = usize::from(self.rest.starts_with('-'));
        let mut end = sign + digits_from(sign);
        if self.rest[end..].starts_with('.') && digits_from(end + 1) > 0 {
            end += 1 + digits_from(end + 1);
        }
        let number = Decimal::parse(&self.rest[..end]).ok_or_else(|| self.expected(expectation))?;
        self.take(&number.text);
        Ok(number)
    }

    fn take(&mut self, token: &str) -> bool {
        self.rest
            .strip_prefix(token)
            .map(|rest| self.rest = rest.trim_start())
            .is_some()
    }

    fn take_word(&mut self, word: &str) -> bool {
        leading(self.rest, is_word) == word && self.take(word)
    }

    fn require(&mut self, token: &str, expectation: &str) -> Parsed<()> {
        if self.take(token) {
            Ok(())
        } else {
            Err(self.expected(expectation))
        }
    }

    /// As [`Parser::require`], for the start of a token, after which white space counts.
    fn require_char(&mut self, wanted: char, expectation: &str) -> Parsed<()> {
        let rest = self.rest.strip_prefix(wanted);
        self.rest = rest.ok_or_else(|| self.expected(expectation))?;
        Ok(())
    }

    fn expected(&self, expectation: &str) -> FilterError {
        let position = self.text.chars().count() - self.rest.chars().count() + 1;
        let found = match self.rest.chars().next() {
            None => "the end of the filter".to_owned(),
            Some(first) => {
                let word = if is_word(first) || first == ':' {
                    leading(&self.rest[1..], is_word)
                } else {
                    ""
                };
                quoted(&format!("{first}{word}"))
            }
        };
        FilterError(format!(
            "Invalid filter at position {position}: expected {expectation}, found {found}"
        ))
    }
}
