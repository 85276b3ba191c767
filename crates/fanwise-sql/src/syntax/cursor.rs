//! The parser's place among the tokens, and its limit on nesting.

use super::Name;
use super::lexer::Token;
use crate::error::{Problem, Result, Span, shorten};
use crate::limits::NESTING;

/// Words that are names only in brackets, or after a dot or AS.
const RESERVED: [&str; 22] = [
    "SELECT", "FROM", "WHERE", "HAVING", "UNION", "INTO", "AS", "AND", "OR", "NOT", "ON", "JOIN",
    "CASE", "WHEN", "THEN", "ELSE", "IS", "LIKE", "BETWEEN", "NULL", "WITH", "DISTINCT",
];
/// Words that may name a field but start a clause where an alias could stand.
const CLAUSES: [&str; 13] = [
    "INNER",
    "LEFT",
    "RIGHT",
    "FULL",
    "CROSS",
    "OUTER",
    "MATCH_RECOGNIZE",
    "CREATE",
    "OVER",
    "IN",
    "BY",
    "AFTER",
    "PATTERN",
];

pub(super) struct Parser<'q> {
    query: &'q str,
    tokens: Vec<(Token, Span)>,
    at: usize,
    depth: usize,
}

pub(super) fn too_deep(span: Span) -> Problem {
    span.problem(format!("this is nested more than {NESTING} levels deep"))
        .help("split it into WITH steps")
}

impl<'q> Parser<'q> {
    pub fn new(query: &'q str) -> Result<Self> {
        Ok(Parser {
            query,
            tokens: super::lexer::tokenize(query)?,
            at: 0,
            depth: 0,
        })
    }

    pub fn token(&self, ahead: usize) -> &Token {
        self.tokens
            .get(self.at + ahead)
            .map_or(&Token::End, |(token, _)| token)
    }

    pub fn span(&self) -> Span {
        self.tokens[self.at].1
    }

    pub fn last_span(&self) -> Span {
        self.tokens[self.at.saturating_sub(1)].1
    }

    pub fn advance(&mut self) {
        self.at = (self.at + 1).min(self.tokens.len() - 1);
    }

    /// Whether the token that far ahead is this keyword or symbol.
    pub fn is_at(&self, ahead: usize, text: &str) -> bool {
        match self.token(ahead) {
            Token::Word(word) => word.eq_ignore_ascii_case(text),
            Token::Symbol(symbol) => *symbol == text,
            _ => false,
        }
    }

    /// Whether these keywords and symbols, separated by spaces, come next.
    pub fn is(&self, phrase: &str) -> bool {
        phrase
            .split(' ')
            .enumerate()
            .all(|(ahead, text)| self.is_at(ahead, text))
    }

    pub fn eat(&mut self, phrase: &str) -> bool {
        let found = self.is(phrase);
        if found {
            self.at += phrase.split(' ').count();
        }
        found
    }

    pub fn expect(&mut self, phrase: &str) -> Result {
        if self.eat(phrase) {
            Ok(())
        } else {
            Err(self.expected(phrase))
        }
    }

    pub fn expected(&self, what: &str) -> Problem {
        const MISSPELLED: [&str; 9] = [
            "SELECT",
            "FROM",
            "WHERE",
            "GROUP",
            "HAVING",
            "UNION",
            "INTO",
            "JOIN",
            "TIMESTAMP",
        ];
        let (found, before) = (self.span().of(self.query), self.last_span().of(self.query));
        let problem = self.span().problem(match self.token(0) {
            Token::End => format!("expected {what}, but the query ends"),
            _ => format!("expected {what}, found {}", shorten(found)),
        });
        match self.token(0) {
            Token::Symbol("-") => {
                problem.help("write a name that has a hyphen in brackets: [my-input]")
            }
            Token::Symbol(".") => {
                problem.help("write a name that has a dot in brackets: [prices.fifo]")
            }
            // A misspelled keyword is often taken for an alias, and the word after it is the surprise.
            _ => problem
                .suggest(before, MISSPELLED)
                .suggest(found, MISSPELLED),
        }
    }

    pub fn is_name(&self) -> bool {
        match self.token(0) {
            Token::Word(_) => {
                !RESERVED.iter().any(|word| self.is_at(0, word)) && !self.is_at(1, "BY")
            }
            token => matches!(token, Token::Quoted(_)),
        }
    }

    pub fn name(&mut self, what: &str) -> Result<Name> {
        if self.is_name() {
            self.any_name(what)
        } else {
            Err(self.expected(what))
        }
    }

    /// A name where no keyword could stand.
    pub fn any_name(&mut self, what: &str) -> Result<Name> {
        let (Token::Word(text) | Token::Quoted(text)) = self.token(0) else {
            return Err(self.expected(what));
        };
        let name = Name {
            text: text.clone(),
            span: self.span(),
        };
        self.advance();
        Ok(name)
    }

    pub fn alias(&mut self) -> Result<Option<Name>> {
        if self.eat("AS") {
            if let Token::Literal(crate::Value::Text(text)) = self.token(0).clone() {
                self.advance();
                return Ok(Some(Name {
                    text,
                    span: self.last_span(),
                }));
            }
            return if self.is("FROM") {
                Err(self.expected("an alias"))
            } else {
                self.any_name("an alias").map(Some)
            };
        }
        let bare = self.is_name() && !CLAUSES.iter().any(|word| self.is_at(0, word));
        bare.then(|| self.any_name("an alias")).transpose()
    }

    /// One or more, separated by commas.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Every recursion of the parser passes through here.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= NESTING {
            return Err(too_deep(self.span()));
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }
}
