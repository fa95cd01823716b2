//! Kubernetes: nodes, pods, DRA slices and claims, and HAMi's annotations.

mod accelerators;
mod dra;
pub(crate) mod hami;
mod live;
mod node;
mod objects;
mod pod;
pub(crate) mod quantity;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use accelerators::{Class, Classifier};
use anyhow::{Context, Result, bail, ensure};
use dra::Dra;
use gpuledger_schema::{Counter, Measure, Name, ReportedHold, ServerName, TenantName};
pub(crate) use live::{from_kubeconfig, from_url};
use node::Node;
use objects::{Metadata, Object};
use pod::Pod;
use serde::de::IgnoredAny;
use strum::EnumString;

use crate::Reading;
use crate::draft::{CORES, Draft, MEMORY, hold_on, label};
use crate::input::Files;
use crate::json_stream::JsonStream;

pub(crate) fn from_files(files: &Files) -> Result<Reading> {
    let mut cluster = Cluster::new(&files.settings.accelerators);
    files.each(|reader| {
        let next_page = cluster.add_document(reader)?;
        ensure!(
            next_page.is_empty(),
            "it is only one page of a list; save the whole with `kubectl get … -A -o json`"
        );
        Ok(())
    })?;
    cluster.translate()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString)]
enum Kind {
    Node,
    Pod,
    ResourceSlice,
    ResourceClaim,
    DeviceTaintRule,
}

/// What is kept of the lists while they are read, in whatever order they come.
struct Cluster {
    classifier: Classifier,
    listed: BTreeSet<Kind>,
    nodes: BTreeMap<ServerName, Node>,
    /// By namespace and name, so that one that is in two files counts once.
    pods: BTreeMap<(TenantName, String), Pod>,
    /// Where any pod is bound, and in which namespaces there are any.
    pod_nodes: BTreeSet<String>,
    pod_namespaces: BTreeSet<String>,
    dra: Dra,
    draft: Draft,
}

impl Cluster {
    fn new(accelerators: &[Name]) -> Self {
        Self {
            classifier: Classifier::new(accelerators),
            listed: BTreeSet::new(),
            nodes: BTreeMap::new(),
            pods: BTreeMap::new(),
            pod_nodes: BTreeSet::new(),
            pod_namespaces: BTreeSet::new(),
            dra: Dra::default(),
            draft: Draft::of_scheduler(),
        }
    }

    /// Reads a list or a single node, and returns the token of the next page, which is empty on the last.
    fn add_document(&mut self, reader: &mut dyn Read) -> Result<String> {
        let mut outer = Object::default();
        let (mut is_list, mut waiting) = (false, Vec::new());
        JsonStream::object(reader, |stream, key| {
            match key.as_str() {
                "kind" => outer.kind = stream.value()?,
                "metadata" => outer.metadata = stream.value()?,
                "spec" => outer.spec = stream.value()?,
                // The API's own errors have a string here.
                "status" if outer.kind != "Status" => outer.status = stream.value()?,
                "items" => {
                    is_list = true;
                    stream.items(|item: Object| {
                        if item.kind.is_empty() && outer.kind.is_empty() {
                            waiting.push(item);
                            return Ok(());
                        }
                        self.add(item, &outer.kind)
                    })?;
                }
                _ => stream.value().map(|IgnoredAny| ())?,
            }
            Ok(())
        })?;
        waiting.into_iter().try_for_each(|item| self.add(item, &outer.kind))?;
        match (is_list, outer.kind.strip_suffix("List")) {
            (true, Some(kind)) if !kind.is_empty() => {
                self.listed.insert(
                    kind.parse().ok().with_context(|| format!("it lists {kind:.40} objects; {WANTED}"))?,
                );
            }
            (true, _) => {}
            (false, _) if outer.kind == "Node" => return self.add(outer, "").map(|()| String::new()),
            (false, _) => bail!("line 1: it has no `items`; {WANTED}"),
        }
        Ok(outer.metadata.r#continue)
    }

    fn add(&mut self, object: Object, list_kind: &str) -> Result<()> {
        let kind = if object.kind.is_empty() { list_kind.trim_end_matches("List") } else { &object.kind };
        ensure!(!kind.is_empty(), "neither this item nor its list has a `kind`");
        let Ok(kind) = kind.parse() else {
            self.draft.warn_of("objects of these kinds were skipped", format_args!("{kind:.40}"));
            return Ok(());
        };
        self.listed.insert(kind);
        let name = object.metadata.name.clone();
        ensure!(!name.is_empty(), "a {kind:?} has no name");
        let added = match kind {
            Kind::Node => self.add_node(&object),
            Kind::Pod => self.add_pod(object),
            Kind::ResourceSlice => self.dra.add_slice(object),
            Kind::ResourceClaim => self.dra.add_claim(object, &mut self.draft),
            Kind::DeviceTaintRule => {
                self.dra.add_taint_rule(object);
                Ok(())
            }
        };
        added.with_context(|| format!("{kind:?} {name}"))
    }

    fn add_node(&mut self, object: &Object) -> Result<()> {
        let node = Node::read(object, &mut self.classifier, &mut self.draft)?;
        self.nodes.insert(object.metadata.name.parse()?, node);
        Ok(())
    }

    fn add_pod(&mut self, object: Object) -> Result<()> {
        if let Some(pod) = Pod::read(&object, &mut self.classifier)? {
            self.pods.insert((tenant(&object.metadata)?, object.metadata.name), pod);
        }
        self.pod_nodes.insert(object.spec.node_name);
        self.pod_namespaces.insert(object.metadata.namespace);
        Ok(())
    }

    fn translate(mut self) -> Result<Reading> {
        ensure!(!self.listed.is_empty(), "the input has no node, pod, slice or claim; {WANTED}");
        let [has_nodes, has_pods, has_claims] =
            [Kind::Node, Kind::Pod, Kind::ResourceClaim].map(|kind| self.listed.contains(&kind));
        let places = self.dra.place(&mut self.nodes, &mut self.draft)?;
        // DRA objects alone know nothing of cordons and pods, and must not overrule a word on those.
        let is_dra_alone = !has_nodes && !has_pods;
        for (name, node) in &self.nodes {
            // To list a node is to state its health, which its slices do not show.
            if node.readiness.is_some() || is_dra_alone {
                node.list(name, &mut self.draft).with_context(|| format!("Node {name}"))?;
            }
            if node.has_plugin && !has_pods && has_claims {
                self.draft.leave_out(name, "a device plugin runs, since the input has no pods");
            } else if node.has_plugin || !node.named.is_empty() {
                self.draft.cover(name);
            }
        }
        if has_pods || has_claims {
            self.draft.see(Counter::GpusAllocated);
            self.draft.see(Counter::GpuShares);
        }
        if has_pods {
            let offered =
                self.nodes.values().flat_map(|node| &node.slices).filter(|(_, amount)| **amount > 0);
            self.draft.sees.extend(offered.map(|(name, _)| Measure::Resource(name.clone())));
            self.note_gaps_in_pods(has_nodes);
            for ((tenant, name), pod) in std::mem::take(&mut self.pods) {
                self.report(&tenant, &label(&format!("{tenant}/pod/{name}")), pod, has_claims);
            }
        }
        self.dra.report(&places, &mut self.draft)?;
        Ok(self.draft.finish(if is_dra_alone { "kubernetes-dra" } else { "kubernetes" }))
    }

    fn note_gaps_in_pods(&mut self, has_nodes: bool) {
        if !has_nodes {
            self.draft.warn(
                "the input has no nodes, so only those that pods name were compared, and each request was \
                 taken for whole GPUs; save `kubectl get nodes,pods -A -o json`",
            );
            self.pod_nodes
                .iter()
                .filter_map(|node| node.parse().ok())
                .for_each(|node| self.draft.cover(&node));
        }
        if let (1, Some(only)) = (self.pod_namespaces.len(), self.pod_namespaces.first()) {
            self.draft.warn(format!(
                "every pod is in namespace {only}; without kubectl's -A, the others read as holding nothing"
            ));
        }
    }

    fn report(&mut self, tenant: &TenantName, reference: &Name, pod: Pod, has_claims: bool) {
        let (node, draft) = (self.nodes.get(&pod.node), &mut self.draft);
        if pod.has_claims && !has_claims {
            draft.leave_out(&pod.node, "pods use DRA claims, since the input has no resourceclaims");
        }
        for request in pod.requests.into_iter().filter(|request| !(request.is_claimed && has_claims)) {
            let class = match self.classifier.class(&request.resource) {
                Class::Whole(name) => node
                    .and_then(|node| node.sliced.get(&name))
                    .cloned()
                    .map_or(Class::Whole(name), Class::Slice),
                other => other,
            };
            let hold = hold_on(&pod.node, reference);
            match class {
                Class::Whole(name) => draft
                    .hold(tenant, ReportedHold { count: request.amount, resource_name: Some(name), ..hold }),
                Class::Slice(name) if draft.sees.contains(&Measure::Resource(name.clone())) => {
                    draft.hold(tenant, ReportedHold { resources: [(name, request.amount)].into(), ..hold });
                }
                Class::Slice(name) => {
                    draft.warn_of("slices that no listed node offers were not compared", name)
                }
                Class::Unknown => warn_of_unknown(draft, &request.resource, &pod.node),
                Class::Other => {}
            }
        }
        for share in pod.shares {
            let device = node
                .and_then(|node| node.named.iter().find(|device| device.uuid.as_ref() == Some(&share.uuid)));
            // A pod that names no amount of memory gets all of it, which leaves no room for another.
            let is_whole = device
                .and_then(|device| device.resources.get(&MEMORY))
                .is_some_and(|&all| share.memory >= all);
            let amounts = [(MEMORY, share.memory), (CORES, share.cores)];
            let resources = amounts.into_iter().filter(|&(_, amount)| amount > 0 && !is_whole).collect();
            draft.hold(
                tenant,
                ReportedHold { uuids: vec![share.uuid], resources, ..hold_on(&pod.node, reference) },
            );
        }
    }
}

const WANTED: &str = "save `kubectl get nodes,pods,resourceslices,resourceclaims -A -o json`";

fn tenant(metadata: &Metadata) -> Result<TenantName> {
    Ok(if metadata.namespace.is_empty() { "default" } else { &metadata.namespace }.parse()?)
}

fn warn_of_unknown(draft: &mut Draft, resource: &str, node: &str) {
    draft.warn_of(
        format!("`{resource}` is no known accelerator and was not counted (--accelerator counts it)"),
        node,
    );
}
