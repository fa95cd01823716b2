//! Nodes and NATS servers on loopback, with every connection between them through a wire that can be cut.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::harness::*;

/// Whether a machine is cut off from the others.
pub(super) type Switch = watch::Sender<bool>;

/// A port that leads to `target`. While either end is cut off it passes nothing on, and delivers it all later.
fn wire(wires: &mut JoinSet<()>, target: u16, ends: [&Switch; 2]) -> u16 {
    async fn pass(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, mut ends: [watch::Receiver<bool>; 2]) {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            for end in &mut ends {
                end.wait_for(|&is_cut| !is_cut).await.ok();
            }
            if to.write_all(&buffer[..length]).await.is_err() {
                return;
            }
        }
    }
    let ends = ends.map(Switch::subscribe);
    block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        wires.spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                let Ok(far) = TcpStream::connect(("127.0.0.1", target)).await else { continue };
                near.set_nodelay(true).and(far.set_nodelay(true)).ok();
                let (near, far) = (near.into_split(), far.into_split());
                tokio::spawn(pass(near.0, far.1, ends.clone()));
                tokio::spawn(pass(far.0, near.1, ends.clone()));
            }
        });
        port
    })
}

/// A node that has never run.
pub(super) fn node(nats: &str, name: &str) -> Ledger {
    Ledger::stopped(&format!("--nats {nats} --cluster --node {name}"))
}

/// Three nodes on three NATS servers.
pub(super) struct Rig {
    pub(super) nodes: [Ledger; 3],
    pub(super) servers: [Nats; 3],
    pub(super) node_switches: [Switch; 3],
    pub(super) server_switches: [Switch; 3],
    _wires: JoinSet<()>,
}

impl Rig {
    pub(super) fn start() -> Self {
        let [node_switches, server_switches] = [(); 2].map(|()| [(); 3].map(|()| Switch::new(false)));
        let mut wires = JoinSet::new();
        // The servers tell each other an address on which nothing listens, so that they use only the wires.
        let (ports, nowhere) = ([(); 3].map(|()| free_port()), free_port());
        let servers = [0, 1, 2].map(|own| {
            let routes = (0..3).filter(|&other| other != own).map(|other| {
                let port = wire(&mut wires, ports[other], [&server_switches[own], &server_switches[other]]);
                format!("\"nats://127.0.0.1:{port}\"")
            });
            let (routes, port) = (routes.collect::<Vec<_>>().join(", "), ports[own]);
            Nats::start_with(&format!(
                "server_name: n{own}\ncluster {{ name: test, listen: \"127.0.0.1:{port}\", routes: [{routes}], \
                 advertise: \"127.0.0.1:{nowhere}\", no_advertise: true }}"
            ))
        });
        let mut nodes = [0, 1, 2].map(|own| {
            // A node can still reach a server that is cut off from the other servers.
            let ends = [&node_switches[own]; 2];
            let urls = servers
                .each_ref()
                .map(|server| format!("nats://127.0.0.1:{}", wire(&mut wires, server.port, ends)));
            node(&urls.join(","), &format!("node-{own}"))
        });
        let init = format!("cluster init --nats {}", servers[0].url);
        // It fails until the servers have found each other.
        wait_until("the log is made", || {
            let ran = run(&mut gpuledger(&init));
            ran.code == Some(0) || ran.stderr.contains("already holds")
        });
        nodes.iter_mut().for_each(|node| node.spawn(&mut node.serve_command()));
        nodes.iter_mut().for_each(|node| node.wait_for("/readyz"));
        Self { nodes, servers, node_switches, server_switches, _wires: wires }
    }

    pub(super) fn leading_node(&self) -> usize {
        leader(&self.nodes)
    }

    /// The NATS server that leads the log's stream, once the others have caught up with it.
    pub(super) fn leading_server(&self) -> usize {
        let jetstream = block_on(async {
            async_nats::jetstream::new(async_nats::connect(&self.servers[0].url).await.unwrap())
        });
        eventually("the stream is whole", || {
            let stream = block_on(jetstream.get_stream("GPULEDGER_LOG")).ok()?;
            let cluster = stream.cached_info().cluster.as_ref()?;
            cluster.replicas.iter().all(|replica| replica.current).then_some(())?;
            cluster.leader.as_ref()?[1..].parse().ok()
        })
    }
}

/// A node's own row of the cluster's status.
fn own_status(node: &Api) -> Value {
    let status = node.get("/v1/cluster").ok();
    status["nodes"].as_array().unwrap().iter().rfind(|row| row["name"] == status["node"]).unwrap().clone()
}

pub(super) fn leader(nodes: &[Ledger]) -> usize {
    eventually("a node leads", || nodes.iter().position(|node| own_status(node)["leading"] == true))
}

pub(super) fn wait_for_one_head(nodes: &[Ledger]) {
    wait_until("all nodes have the same head", || {
        let hashes: Vec<_> = nodes.iter().map(|node| own_status(node)["hash"].take()).collect();
        hashes.iter().all(|hash| hash.is_string() && *hash == hashes[0])
    });
}

/// Sends a command, which needs an id, until it is not refused as unavailable.
pub(super) fn insist(node: &Api, command: Value) -> Response {
    eventually("the command is decided", || {
        Some(node.command(command.clone())).filter(|reply| reply.status != 503)
    })
}

/// Creates the fabric `east` with servers of 8 GPUs from `hgx-0` on, and the tenants `t0` to `t3`.
pub(super) fn fleet(node: &Api, servers: usize) {
    let servers: Value = (0..servers).map(|n| json!({"name": format!("hgx-{n}"), "gpus": 8})).collect();
    let mut commands = vec![
        json!({"id": "fabric", "type": "createFabric", "planes": ["compute"]}),
        json!({"id": "fleet", "type": "sync", "source": "cmdb", "servers": servers}),
    ];
    commands.extend(
        (0..4).map(|n| json!({"id": format!("t{n}"), "type": "createTenant", "tenant": format!("t{n}")})),
    );
    commands.into_iter().for_each(|command| drop(insist(node, command).ok()));
}
