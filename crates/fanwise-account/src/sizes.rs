//! How a machine's memory and open files are divided.

const MIB: u64 = 1 << 20;

/// For the program, its threads and the allocator's slack. A small machine gives a quarter of its memory instead.
const MEMORY_HELD_BACK: u64 = 256 * MIB;

/// For the store or a cluster's own connections, and for telling clients past the limit to try again.
const FILES_HELD_BACK: u64 = 192;

/// More than this for requests, answers, posts or connections would go unused, so a large machine gives it to the index.
const TRANSIENT_BYTES_MAX: u64 = 1024 * MIB;

/// A connection's buffers, with a request and an answer that are too small to be counted by themselves.
const CONNECTION_BYTES: u64 = 32 << 10;

/// An open post's buffers, with those of TLS.
const POST_BYTES: u64 = 64 << 10;

/// What the process may use.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub memory: u64,
    pub files: u64,
    /// Whether the store is in memory too.
    pub stores_in_memory: bool,
    /// Whether it is a node of a cluster, which must be able to take over another's shards.
    pub is_node: bool,
}

/// The limit of each budget: in bytes, or as a count where it says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    pub index: u64,
    /// A node takes [`Sizes::recent_writes`] besides.
    pub cache: u64,
    /// The capacity of a store in memory.
    pub stored: u64,
    pub requests: u64,
    pub answers: u64,
    pub posts: u64,
    pub jobs: u64,
    /// A count.
    pub connections: u64,
    /// A count. As many connections again may be kept open between posts.
    pub open_posts: u64,
    /// A count.
    pub job_files: u64,
    /// A count.
    pub long_polls: u64,
    /// A count of threads that read the store.
    pub readers: usize,
}

impl Sizes {
    /// A request's body is copied as it is parsed, encoded and stored.
    pub const BODY_COPIES: u64 = 4;

    /// A 1 MiB message can grow sixfold when JSON escapes it.
    pub const BODY_BYTES_MAX: u64 = 8 * MIB;

    pub fn of(machine: Machine) -> Self {
        let Machine { memory, files, .. } = machine;
        let sixteenth = (memory - MEMORY_HELD_BACK.min(memory / 4)) / 16;
        // A cache shares its blocks with a store in memory, and so takes nothing there.
        let [index, stored, jobs] = match machine.stores_in_memory {
            true => [2, 5, 2],
            false => [5, 0, 3],
        }
        .map(|parts| parts * sixteenth);
        let [requests, answers, posts, connections] =
            [2, 2, 1, 2].map(|parts| (parts * sixteenth).min(TRANSIENT_BYTES_MAX));
        let (cache, recent_writes) = if machine.is_node {
            let cache = (sixteenth * 2 / 3).min(160 * MIB);
            (cache, Self::recent_writes(cache))
        } else {
            (sixteenth.min(32 * MIB), 0)
        };
        let unused_cache = if machine.stores_in_memory {
            0
        } else {
            sixteenth - cache - recent_writes
        };
        let index =
            index + 7 * sixteenth - (requests + answers + posts + connections) + unused_cache;
        Self {
            index: if machine.is_node { index / 2 } else { index },
            cache,
            stored,
            requests: requests.max(Self::BODY_COPIES * Self::BODY_BYTES_MAX),
            answers,
            posts,
            jobs,
            connections: Self::files_for_connections(files)
                .min(connections / CONNECTION_BYTES)
                .max(1),
            open_posts: Self::files_for_posts(files),
            job_files: Self::files_for_posts(files) / 2,
            long_polls: 100_000,
            readers: (memory / (32 * MIB)).clamp(4, 128) as usize,
        }
    }

    /// A node's memory for the writes of its latest commits. They share most of their bodies with its cache.
    pub fn recent_writes(cache: u64) -> u64 {
        cache / 2
    }

    fn files_for_posts(files: u64) -> u64 {
        (files / 8).clamp(2, 16_384)
    }

    /// What is left of this many open files for clients.
    pub fn files_for_connections(files: u64) -> u64 {
        let outgoing = Self::files_for_posts(files) * 5 / 2;
        files.saturating_sub(FILES_HELD_BACK.min(files / 2) + outgoing)
    }

    /// What an open post counts as besides its messages. It is large enough to keep their number within `open_posts`.
    pub fn post_bytes(&self) -> u64 {
        POST_BYTES.max(self.posts / self.open_posts.max(1))
    }
}

/// Those of a large machine, for tools and tests.
impl Default for Sizes {
    fn default() -> Self {
        Self::of(Machine {
            memory: 32 << 30,
            files: 1 << 20,
            stores_in_memory: false,
            is_node: false,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_machine_gives_most_of_its_memory_to_the_index() {
        assert_eq!(Sizes::default().index / MIB, 22_288);
    }

    #[test]
    fn a_node_has_room_for_its_recent_writes() {
        for (memory, cache) in [(256 * MIB, 8), (4 << 30, 160), (64 << 30, 160)] {
            let [single, node] = [false, true].map(|is_node| {
                Sizes::of(Machine {
                    memory,
                    files: 1024,
                    stores_in_memory: false,
                    is_node,
                })
            });
            assert_eq!(node.cache / MIB, cache);
            let bodies = node.cache + Sizes::recent_writes(node.cache);
            assert!(2 * node.index + bodies <= single.index + single.cache);
        }
    }

    #[test]
    fn the_budgets_together_fit_the_machine() {
        for (memory, files) in [
            (256 * MIB, 256),
            (256 * MIB, 1024),
            (2 << 30, 65_536),
            (1 << 40, 1 << 30),
        ] {
            for stores_in_memory in [false, true] {
                let it = Sizes::of(Machine {
                    memory,
                    files,
                    stores_in_memory,
                    is_node: false,
                });
                let bodies = if stores_in_memory {
                    it.stored
                } else {
                    it.cache
                };
                let transient =
                    it.requests + it.answers + it.posts + it.connections * CONNECTION_BYTES;
                assert!(it.index + it.jobs + bodies + transient <= memory - 48 * MIB);
                assert!(it.connections + 2 * it.open_posts + it.job_files <= files - 128);
                assert!(it.posts / it.post_bytes() <= it.open_posts);
            }
        }
    }
}
