//! Sorting lists and cutting them into pages.
//!
//! A page token names the last item given, so items that come or go shift no other.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use fanwise_model::Meta;
use serde::{Deserialize, Serialize};

use crate::limits::PAGE_SIZE;
use crate::{Error, Result};

const PAGE_SIZE_DEFAULT: u32 = 100;

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Paging {
    pub limit: Option<i64>,
    /// The token that came with the page before.
    pub page: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    #[serde(skip)]
    pub next: Option<String>,
}

impl Paging {
    /// One more than the page holds, to learn whether another follows.
    pub(crate) fn wanted(&self) -> Result<usize> {
        Ok(PAGE_SIZE.check_or(self.limit, PAGE_SIZE_DEFAULT)? as usize + 1)
    }

    /// The place after which this page starts.
    pub(crate) fn after(&self) -> Result<Option<String>> {
        let decode = |token| String::from_utf8(URL_SAFE_NO_PAD.decode(token).ok()?).ok();
        let refusal = || Error::invalid("page is not the opc-next-page of an earlier answer");
        let token = self.page.as_ref();
        token.map(|it| decode(it).ok_or_else(refusal)).transpose()
    }

    /// Makes a page of `items`, which start at the right place.
    pub(crate) fn cut<T>(&self, mut items: Vec<T>, place: impl Fn(&T) -> &str) -> Result<Page<T>> {
        let size = self.wanted()? - 1;
        let has_more = items.len() > size;
        items.truncate(size);
        let last = items.last().filter(|_| has_more);
        let next = last.map(|it| URL_SAFE_NO_PAD.encode(place(it)));
        Ok(Page { items, next })
    }
}

impl<T> Page<T> {
    pub(crate) fn try_map<U>(self, convert: impl FnMut(T) -> Result<U>) -> Result<Page<U>> {
        Ok(Page {
            items: self.items.into_iter().map(convert).collect::<Result<_>>()?,
            next: self.next,
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SortBy {
    #[default]
    TimeCreated,
    DisplayName,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum SortOrder {
    Asc,
    Desc,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sorting {
    #[serde(default)]
    pub sort_by: SortBy,
    /// By default, times descend and names ascend.
    pub sort_order: Option<SortOrder>,
}

impl Sorting {
    pub(crate) fn page<T>(
        self,
        resources: Vec<T>,
        meta: impl Fn(&T) -> &Meta,
        paging: &Paging,
    ) -> Result<Page<T>> {
        let ascends = match self.sort_order {
            Some(order) => order == SortOrder::Asc,
            None => self.sort_by == SortBy::DisplayName,
        };
        let order = |a: &str, b: &str| if ascends { a.cmp(b) } else { b.cmp(a) };
        let after = paging.after()?;
        let mut placed: Vec<(String, T)> = resources
            .into_iter()
            .map(|it| (self.place(meta(&it)), it))
            .filter(|(place, _)| after.as_ref().is_none_or(|it| order(place, it).is_gt()))
            .collect();
        placed.sort_unstable_by(|(a, _), (b, _)| order(a, b));
        let page = paging.cut(placed, |(place, _)| place)?;
        page.try_map(|(_, resource)| Ok(resource))
    }

    /// Text that sorts as the resource does, and that no other resource has.
    fn place(self, meta: &Meta) -> String {
        match self.sort_by {
            SortBy::TimeCreated => format!("{:016x}{:08x}", meta.created, meta.id.0),
            SortBy::DisplayName => format!("{}\0{:08x}", meta.name, meta.id.0),
        }
    }
}

/// Whether `value` passes a list's filter, which matches exactly.
pub fn passes(filter: &Option<String>, value: &str) -> bool {
    filter.as_ref().is_none_or(|wanted| wanted == value)
}
