//! A backlog's pages in the store: writing them, reading them back, and clearing them away.
//!
//! A page holds the entries among 64 positions, as a list of [`Op`]s. The journal has the ops since it was written.

use super::pages::{NO_POSITION, PAGE_POSITIONS, Page, Slot};
use super::{Backlog, mark_dirty, page_key};
use crate::ops::{self, Op, OpWriter};
use crate::output::{Commit, Output};

impl Backlog {
    /// Stores the page as it is now, if it still exists and has changed.
    pub fn write_page(&mut self, number: u64, commit: &mut Commit) {
        let Some(page) = self.pages.0.get_mut(&number).filter(|page| page.is_dirty) else {
            return;
        };
        let mut ops = OpWriter::default();
        for (position, slot) in page.iter(number) {
            ops.push(
                self.id,
                position,
                &Op::Append(slot.fixed(), &self.groups[slot.group].name),
            );
            if let Some(moved) = self.moved.get(&position) {
                ops.push(self.id, position, &Op::Moved(moved.clone()));
            }
            if let Some(progress) = self.progress.get(&position) {
                ops.push(self.id, position, &Op::Progress(*progress));
            }
        }
        commit.put(page_key(self.id, number), ops.finish());
        page.is_dirty = false;
        page.is_stored = true;
    }

    /// Reads back a stored page. `None` means that it is malformed.
    pub fn restore_page(&mut self, number: u64, stored: &[u8]) -> Option<()> {
        let (mut page, mut is_whole) = (Page::stored(), true);
        ops::read(stored, |_, position, op| {
            match position / PAGE_POSITIONS == number {
                true => self.restore(&mut page, position, op),
                false => is_whole = false,
            }
        })?;
        if !page.is_empty() {
            page.shrink();
            self.pages.0.insert(number, page);
        }
        is_whole.then_some(())
    }

    /// Reads back one op of the journal, which the stored page may or may not reflect.
    pub fn replay(&mut self, position: u64, op: Op, out: &mut Output) {
        if op == Op::Remove {
            self.progress.remove(&position);
            self.moved.remove(&position);
            self.remove_slot(position, out);
        } else if matches!(op, Op::Append(..)) || self.pages.get(position).is_some() {
            let mut pages = std::mem::take(&mut self.pages);
            let page = pages.make(position);
            self.restore(page, position, op);
            mark_dirty(page, self.page_name(position), &mut out.journal);
            self.pages = pages;
        }
    }

    fn restore(&mut self, page: &mut Page, position: u64, op: Op) {
        match (op, page.contains(position)) {
            (Op::Append(fixed, name), false) => {
                let group = self.groups.join(name, || name.into(), fixed.size);
                page.insert(position, Slot::new(fixed, group));
                self.count += 1;
                self.bytes += u64::from(fixed.size);
            }
            (Op::Progress(progress), true) => drop(self.progress.insert(position, progress)),
            (Op::Moved(moved), true) => drop(self.moved.insert(position, moved)),
            _ => {}
        }
    }

    /// Builds the lists and indexes, once every op is read back.
    pub fn finish_restoring(&mut self, next_position: u64, out: &mut Output) {
        let mut pages = std::mem::take(&mut self.pages);
        (out.blocks).restore(pages.from(0).map(|(_, it)| (it.number(), it.size())));
        for (number, page) in pages.0.iter_mut().rev() {
            for (position, slot) in page.iter_mut_newest_first(*number) {
                let progress = self.progress.get(&position).copied();
                if self.file(position, slot.group, slot.enqueued(), progress) {
                    let group = &mut self.groups[slot.group];
                    slot.next = std::mem::replace(&mut group.head, position);
                    if group.tail == NO_POSITION {
                        group.tail = position;
                    }
                }
            }
        }
        self.pages = pages;
        let ready = |(at, _)| Some((self.first_available(at)?, at));
        let mut in_order: Vec<_> = self.groups.iter().filter_map(ready).collect();
        in_order.sort_unstable();
        in_order
            .into_iter()
            .for_each(|(_, at)| self.groups.set_ready(at, true));
        self.next_position = next_position;
        self.due = 0;
        self.review_delays();
    }

    /// Frees one page of a backlog whose queue was purged or deleted. Returns its number of entries.
    ///
    /// The journal may bring some back after a crash; they are then simply freed again.
    pub fn discard_page(&mut self, out: &mut Output) -> Option<usize> {
        let (number, page) = self.pages.0.pop_first()?;
        if page.is_stored {
            out.commit.delete(page_key(self.id, number));
        }
        Some(
            page.iter(number)
                .map(|(_, slot)| out.release(slot.number()))
                .count(),
        )
    }
}
