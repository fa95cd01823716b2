//! The meaning of a `want` on one server, by trying every choice of devices. It shares no code with the ledger.

use std::collections::BTreeMap;

use gpuledger_schema::{Hold, Name, Resources, Want};
use itertools::Itertools;
use serde_json::Value;

/// The server itself is node 0.
#[derive(Clone, Debug)]
pub(crate) struct Tree(Vec<Node>);

#[derive(Clone, Debug)]
struct Node {
    spec: Value,
    /// Nearest first.
    above: Vec<usize>,
    /// The GPU that it is, or is a piece of.
    gpu: Option<usize>,
    healthy: bool,
    offered: Resources,
    left: Resources,
    held_whole: bool,
}

/// The devices for whole GPUs and groups, and what the groups draw from them.
#[derive(Default, Clone)]
struct Choice {
    whole: Vec<usize>,
    shared: Vec<usize>,
    drawn: BTreeMap<(usize, Name), u64>,
}

/// The devices that could fill one demand, how many, and what each gives unless it is taken whole.
type Demand<'a> = (Vec<usize>, usize, Option<&'a Resources>);

impl Tree {
    pub(crate) fn new(server: &Value) -> Self {
        let mut tree = Self(Vec::new());
        tree.add(server, None);
        tree
    }

    fn add(&mut self, spec: &Value, parent: Option<usize>) {
        let (at, above) = (self.0.len(), parent.map(|parent| &self.0[parent]));
        let offered: Resources = serde_json::from_value(spec["resources"].clone()).unwrap_or_default();
        self.0.push(Node {
            spec: spec.clone(),
            above: parent.into_iter().chain(above.iter().flat_map(|node| node.above.clone())).collect(),
            gpu: if spec["kind"] == "gpu" { Some(at) } else { above.and_then(|node| node.gpu) },
            healthy: spec["healthy"] != false && above.is_none_or(|node| node.healthy),
            left: offered.clone(),
            offered,
            held_whole: false,
        });
        spec["devices"].as_array().into_iter().flatten().for_each(|child| self.add(child, Some(at)));
    }

    pub(crate) fn healed(mut self) -> Self {
        self.0.iter_mut().for_each(|node| node.healthy = true);
        self
    }

    /// Records a grant, which must not overdraw anything.
    pub(crate) fn hold(&mut self, holds: &[Hold]) {
        let granted = self.read(holds);
        granted.whole.iter().for_each(|&gpu| self.0[gpu].held_whole = true);
        for ((node, name), amount) in granted.drawn {
            let left = self.0[node].left.get_mut(&name).unwrap();
            *left = left.checked_sub(amount).expect("more is granted than is left");
        }
    }

    pub(crate) fn fits(&self, want: &Want) -> bool {
        self.any_choice(want, |choice, scope| {
            self.loose(want).all(|(name, &amount)| {
                let left = |node: usize| {
                    self.0[node].left[name] - choice.drawn.get(&(node, name.clone())).unwrap_or(&0)
                };
                self.givers(want, name, choice, scope).map(left).sum::<u64>() >= amount
            })
        })
    }

    /// Whether the holds are exactly what was asked for, and there to be had.
    pub(crate) fn allows(&self, want: &Want, holds: &[Hold]) -> bool {
        let granted = self.read(holds);
        self.clone().hold(holds);
        self.any_choice(want, |choice, scope| {
            let mut rest = granted.drawn.clone();
            for (stock, amount) in &choice.drawn {
                let Some(left) = rest.get_mut(stock).filter(|left| **left >= *amount) else { return false };
                *left -= amount;
            }
            let loose_is_exact = self.loose(want).all(|(name, &amount)| {
                let givers = self.givers(want, name, choice, scope);
                givers.filter_map(|node| rest.remove(&(node, name.clone()))).sum::<u64>() == amount
            });
            let same_gpus = choice.whole.iter().sorted().eq(granted.whole.iter().sorted());
            same_gpus && loose_is_exact && rest.values().all(|&amount| amount == 0)
        })
    }

    fn read(&self, holds: &[Hold]) -> Choice {
        let find = |field: &str, value: Value| (1..self.0.len()).find(|&at| self.0[at].spec[field] == value);
        let whole = holds.iter().flat_map(|hold| &hold.gpu_ids).unique();
        let drawn = holds.iter().flat_map(|hold| {
            let node = hold.device.as_ref().map_or(0, |name| find("name", name.as_str().into()).unwrap());
            hold.resources.iter().map(move |(name, &amount)| ((node, name.clone()), amount))
        });
        let whole = whole.map(|&slot| find("gpuId", slot.into()).unwrap()).collect();
        Choice { whole, shared: Vec::new(), drawn: drawn.collect() }
    }

    fn any_choice(&self, want: &Want, accept: impl Fn(&Choice, usize) -> bool) -> bool {
        let has_model =
            want.model.is_none() || self.nodes(|node| self.is_of_model(want, node)).next().is_some();
        if !self.0[0].healthy || !self.has_traits(0, &want.requires, &want.forbids) || !has_model {
            return false;
        }
        let mut scopes = self.nodes(|node| match &want.within {
            Some(kind) => self.0[node].spec["kind"] == kind.as_str(),
            None => node == 0,
        });
        scopes.any(|scope| {
            let consistent = |choice: &Choice| {
                let slots = choice.whole.iter().map(|&gpu| self.0[gpu].spec["gpuId"].as_u64()).sorted();
                let is_range = || slots.tuple_windows().all(|(low, high)| low.map(|low| low + 1) == high);
                (!want.contiguous || is_range())
                    && choice.shared.iter().all(|&node| self.is_open(node, choice))
            };
            let accept = |choice: &Choice| consistent(choice) && accept(choice, scope);
            choose(&self.demands(want, scope), Choice::default(), &accept)
        })
    }

    fn demands<'a>(&self, want: &'a Want, scope: usize) -> Vec<Demand<'a>> {
        let usable =
            |node: usize| self.0[node].above.contains(&scope) && self.is_open(node, &Choice::default());
        let whole = |node: usize| {
            let untouched = self.0.iter().all(|part| part.gpu != Some(node) || part.left == part.offered);
            self.0[node].gpu == Some(node) && usable(node) && untouched && self.is_of_model(want, node)
        };
        let mut demands =
            Vec::from_iter(want.gpus.map(|count| (self.nodes(whole).collect(), count.into(), None)));
        for (name, &count) in want.resources.iter().filter(|(name, _)| self.means_gpus(name)) {
            let named = self.nodes(|node| whole(node) && self.0[node].spec["resourceName"] == name.as_str());
            demands.push((named.collect(), count as usize, None));
        }
        for group in &want.devices {
            let gives = |node: usize| {
                let has =
                    |(name, amount)| self.may_give(want, name, node) && self.0[node].left[name] >= amount;
                usable(node)
                    && self.has_traits(node, &group.requires, &group.forbids)
                    && group.resources.iter().map(|(name, &amount)| (name, amount)).all(has)
            };
            demands.push((
                self.nodes(gives).collect(),
                group.count.unwrap_or(1).into(),
                Some(&group.resources),
            ));
        }
        demands
    }

    fn loose<'a>(&self, want: &'a Want) -> impl Iterator<Item = (&'a Name, &'a u64)> {
        want.resources.iter().filter(|(name, _)| !self.means_gpus(name))
    }

    fn givers(&self, want: &Want, name: &Name, choice: &Choice, scope: usize) -> impl Iterator<Item = usize> {
        let in_reach = move |node: usize| self.0[node].gpu.is_none() || self.0[node].above.contains(&scope);
        self.nodes(move |node| {
            self.may_give(want, name, node) && self.is_open(node, choice) && in_reach(node)
        })
    }

    fn may_give(&self, want: &Want, name: &Name, node: usize) -> bool {
        let gpus_offer = self.0.iter().any(|node| node.gpu.is_some() && node.offered.contains_key(name));
        self.0[node].offered.contains_key(name) && (!gpus_offer || self.is_of_model(want, node))
    }

    fn is_open(&self, node: usize, choice: &Choice) -> bool {
        let Node { healthy, gpu, .. } = self.0[node];
        healthy && gpu.is_none_or(|gpu| !self.0[gpu].held_whole && !choice.whole.contains(&gpu))
    }

    fn is_of_model(&self, want: &Want, node: usize) -> bool {
        let is =
            |model: &Name| self.0[node].gpu.is_some_and(|gpu| self.0[gpu].spec["model"] == model.as_str());
        want.model.as_ref().is_none_or(|models| models.names().iter().any(is))
    }

    fn means_gpus(&self, name: &Name) -> bool {
        self.0.iter().any(|node| node.spec["resourceName"] == name.as_str())
    }

    fn has_traits<'a, T: IntoIterator<Item = &'a Name>>(&self, node: usize, requires: T, forbids: T) -> bool {
        let traits = self.0[node].spec["traits"].as_array();
        let has = |name: &Name| traits.is_some_and(|traits| traits.iter().any(|each| each == name.as_str()));
        requires.into_iter().all(has) && !forbids.into_iter().any(has)
    }

    fn nodes(&self, test: impl Fn(usize) -> bool) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(move |&node| test(node))
    }
}

fn choose(demands: &[Demand], so_far: Choice, accept: &dyn Fn(&Choice) -> bool) -> bool {
    let Some(((from, count, amounts), rest)) = demands.split_first() else { return accept(&so_far) };
    let unused = from.iter().filter(|node| !so_far.whole.contains(node) && !so_far.shared.contains(node));
    unused.copied().combinations(*count).any(|nodes| {
        let mut choice = so_far.clone();
        for (&node, (name, &amount)) in nodes.iter().cartesian_product(amounts.iter().copied().flatten()) {
            choice.drawn.insert((node, name.clone()), amount);
        }
        if amounts.is_some() { &mut choice.shared } else { &mut choice.whole }.extend(nodes);
        choose(rest, choice, accept)
    })
}
