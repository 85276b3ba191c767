//! The operators of a plan and how rows flow between them.

use super::{Input, Layout, Output};
use crate::error::{Result, Span};
use crate::eval::Expr;
use crate::limits::{CHAIN, OPERATIONS, ROUTES};
use crate::ops::{Operator, Side, State};
use crate::script::Functions;
use crate::value::Text;
use std::collections::BTreeSet;

#[derive(Debug, Default)]
pub(crate) struct Graph {
    pub query: String,
    pub functions: Functions,
    /// The names of those that the query calls.
    pub called: BTreeSet<Text>,
    pub inputs: Vec<Input>,
    /// The names of the inputs that have partitions.
    pub partitioned: Vec<Text>,
    /// One for each of `inputs`.
    pub streams: Vec<Stream>,
    pub references: Vec<Layout>,
    pub outputs: Vec<Output>,
    /// A node comes after all that feed it.
    pub nodes: Vec<Node>,
    pub pipelines: Vec<PipelinePlan>,
    /// The furthest that any row's timestamp can lie after an event that shaped it.
    pub reach: i64,
    /// Whether any result depends on timestamps.
    pub uses_time: bool,
    /// Whether it gives the results of release 0.1.0, for replaying the rows which that release wrote.
    pub is_first_release: bool,
    pub expected: super::fields::ExpectedFields,
}

#[derive(Debug)]
pub(crate) struct Stream {
    pub layout: Layout,
    pub timestamp: Option<Expr>,
    pub substream_keys: Vec<Expr>,
    pub node: Option<usize>,
    pub span: Span,
}

#[derive(Debug)]
pub(crate) struct Node {
    pub operator: Operator,
    feeds: Vec<(usize, Side)>,
    /// The inputs upstream, one bit each.
    inputs: u64,
    /// The most operators that a row passes on its way here.
    chain: usize,
    /// The number of paths from the inputs to here.
    routes: usize,
    /// How far a row's timestamp here can lie after an event that shaped it.
    reach: i64,
}

/// The outputs that depend on one set of inputs. A pipeline has its own watermark, so other inputs cannot hold it back.
#[derive(Debug)]
pub(crate) struct PipelinePlan {
    pub inputs: u64,
    /// For each node, where its rows go.
    pub targets: Vec<Vec<(usize, Side)>>,
    pub stateful: Vec<usize>,
}

/// The indexes in a set of inputs, ascending.
pub(crate) fn members(mut set: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        lowest
    })
}

/// How far before one of its rows the rows that shaped it can lie.
fn reach(operator: &Operator) -> i64 {
    match operator {
        // A window of one tick holds a single timestamp.
        Operator::Tumbling(_, grid) if grid.step > 1 => grid.step,
        Operator::Hopping(_, hopping) => hopping.size,
        Operator::Sliding(_, size) => *size,
        // A session lasts up to twice `max`, and where it was cut depends on the one before.
        Operator::Session(_, session) => 3 * session.max + session.timeout,
        Operator::Join(join) => join.left.keep + join.right.keep,
        Operator::Analytic(analytic) => analytic.duration,
        Operator::Match(matcher) => matcher.duration,
        _ => 0,
    }
}

impl Graph {
    /// All the text that decides the results: the query, then the scripts that it calls.
    pub fn source(&self) -> String {
        self.functions
            .scripts()
            .filter(|script| self.called.contains(&script.name))
            .fold(self.query.clone(), |text, script| {
                format!("{text}\0{}\0{}", script.name, script.source)
            })
    }

    pub fn has_substreams(&self) -> bool {
        self.streams
            .iter()
            .any(|stream| !stream.substream_keys.is_empty())
    }

    pub(super) fn forget_operators(&mut self) {
        self.nodes.clear();
        self.outputs.clear();
        self.expected = Default::default();
        self.streams
            .iter_mut()
            .for_each(|stream| stream.node = None);
    }

    pub(super) fn input_node(&mut self, input: usize) -> usize {
        *self.streams[input].node.get_or_insert_with(|| {
            let (operator, feeds) = (Operator::Pass, Vec::new());
            self.nodes.push(Node {
                operator,
                feeds,
                inputs: 1 << input,
                chain: 0,
                routes: 1,
                reach: 0,
            });
            self.nodes.len() - 1
        })
    }

    /// Adds an operator with one feed.
    pub(super) fn then(&mut self, from: usize, operator: Operator, span: Span) -> Result<usize> {
        self.add(vec![(from, Side::Left)], operator, span)
    }

    pub(super) fn add(
        &mut self,
        feeds: Vec<(usize, Side)>,
        operator: Operator,
        span: Span,
    ) -> Result<usize> {
        let reach = reach(&operator);
        self.uses_time |= !matches!(operator.initial_state(), State::None);
        let mut node = Node {
            operator,
            feeds,
            inputs: 0,
            chain: 0,
            routes: 0,
            reach,
        };
        for feed in node.feeds.iter().map(|(feed, _)| &self.nodes[*feed]) {
            node.inputs |= feed.inputs;
            node.chain = node.chain.max(feed.chain + 1);
            node.routes += feed.routes;
            node.reach = node.reach.max(feed.reach + reach);
        }
        let limits = [
            (self.nodes.len(), OPERATIONS, "operations"),
            (node.chain, CHAIN, "operations in a row"),
            (node.routes, ROUTES, "routes from the inputs to one step"),
        ];
        if let Some((_, most, what)) = limits.iter().find(|(count, most, _)| count > most) {
            return Err(span
                .problem(format!("the query has more than {most} {what}"))
                .help("split it into several jobs"));
        }
        self.reach = self.reach.max(node.reach);
        self.nodes.push(node);
        Ok(self.nodes.len() - 1)
    }

    pub(super) fn merge(&mut self, nodes: Vec<usize>, span: Span) -> Result<usize> {
        match nodes[..] {
            [only] => Ok(only),
            _ => self.add(
                nodes.into_iter().map(|node| (node, Side::Left)).collect(),
                Operator::Pass,
                span,
            ),
        }
    }

    pub(super) fn divide_into_pipelines(&mut self) {
        let is_output = |node: &Node| matches!(node.operator, Operator::Output(_));
        for inputs in self
            .nodes
            .iter()
            .filter(|node| is_output(node))
            .map(|node| node.inputs)
        {
            if self
                .pipelines
                .iter()
                .any(|pipeline| pipeline.inputs == inputs)
            {
                continue;
            }
            let mut pipeline = PipelinePlan {
                inputs,
                targets: vec![Vec::new(); self.nodes.len()],
                stateful: Vec::new(),
            };
            for (index, node) in self.nodes.iter().enumerate().rev() {
                if pipeline.targets[index].is_empty() && !(is_output(node) && node.inputs == inputs)
                {
                    continue;
                }
                node.feeds
                    .iter()
                    .rev()
                    .for_each(|&(feed, side)| pipeline.targets[feed].insert(0, (index, side)));
                if !matches!(node.operator.initial_state(), State::None) {
                    pipeline.stateful.insert(0, index);
                }
            }
            self.pipelines.push(pipeline);
        }
    }
}
