//! The Kubernetes source against a real `kube-apiserver`, which `ops/test-kubernetes` fetches.

use std::process::Command;

use reqwest::Method;

use super::*;

/// An API server with its etcd, and no kubelet or controller.
struct Cluster {
    admin: Api,
    kubeconfig: String,
    _processes: [Process; 2],
}

impl Cluster {
    fn start(ledger: &Ledger) -> Self {
        let dir = ledger.dir.path().display();
        let [etcd, peer] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let port = free_port();
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let cert = save(ledger, "cert.pem", identity.cert.pem());
        let key = save(ledger, "key.pem", identity.signing_key.serialize_pem());
        let tokens =
            save(ledger, "tokens.csv", "admin-token,admin,1,system:masters\nreader-token,reader,2\n");
        let spawn = |line: String| {
            let words = shlex::split(&line).unwrap();
            Process::spawn(Command::new(&words[0]).args(&words[1..]))
        };
        let mut processes = [
            spawn(format!(
                "etcd --data-dir {dir}/etcd --listen-client-urls {etcd} --advertise-client-urls {etcd} \
                 --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} --initial-cluster default={peer}"
            )),
            spawn(format!(
                "kube-apiserver --etcd-servers {etcd} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 \
                 --endpoint-reconciler-type none --secure-port {port} --tls-cert-file {cert} --tls-private-key-file {key} \
                 --token-auth-file {tokens} --authorization-mode RBAC --service-cluster-ip-range 10.0.0.0/24 \
                 --service-account-issuer test --service-account-key-file {cert} --service-account-signing-key-file {key} \
                 --disable-admission-plugins ServiceAccount,TaintNodesByCondition"
            )),
        ];
        let url = format!("https://127.0.0.1:{port}");
        let root = reqwest::Certificate::from_der(identity.cert.der()).unwrap();
        let http = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([root]).build().unwrap();
        let admin = Api { http, ..Api::new(&url, "admin-token") };
        let is_ready =
            |_: &_| try_send(admin.request(Method::GET, "/readyz")).is_ok_and(|reply| reply.status == 200);
        processes[1].wait_for("the API server is ready", is_ready);
        let kubeconfig =
            super::kubeconfig(ledger, json!({"server": url, "certificate-authority": cert}), "reader-token");
        Self { admin, kubeconfig, _processes: processes }
    }

    fn create(&self, path: &str, object: Value) {
        self.admin.post(path, &object).ok();
    }

    fn set_status(&self, path: &str, status: Value) {
        let request = self.admin.request(Method::PATCH, &format!("{path}/status"));
        send(
            request
                .header("Content-Type", "application/merge-patch+json")
                .body(json!({"status": status}).to_string()),
        )
        .ok();
    }

    /// Lets the reader list these, and do nothing else.
    fn allow(&self, name: &str, group: &str, resources: &[&str]) {
        const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
        let rules = json!([{"apiGroups": [group], "resources": resources, "verbs": ["list"]}]);
        self.create(&format!("{RBAC}/clusterroles"), json!({"metadata": {"name": name}, "rules": rules}));
        let binding = json!({
            "metadata": {"name": name},
            "roleRef": {"kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "User", "name": "reader"}],
        });
        self.create(&format!("{RBAC}/clusterrolebindings"), binding);
        let path = if group.is_empty() { "/api/v1".into() } else { format!("/apis/{group}/v1") };
        let reader = self.admin.with_token("reader-token");
        wait_until("the role applies", || reader.get(&format!("{path}/{}", resources[0])).status == 200);
    }
}

#[test]
#[ignore = "needs kube-apiserver and etcd: run ops/test-kubernetes"]
fn a_real_cluster_is_read_with_list_access_alone() {
    const DRA: &str = "/apis/resource.k8s.io/v1";
    let ledger = empty(&["compute"]);
    let cluster = Cluster::start(&ledger);
    let sync = || ledger.cli(&format!("sync --from kubernetes --kubeconfig {} --follow", cluster.kubeconfig));
    let held = |tenant: &str| {
        ledger.get(&format!("/v1/fabrics/east/tenants/{tenant}")).ok()["counters"]["gpusAllocated"].clone()
    };

    cluster.create("/api/v1/nodes", node("plugin", json!({"nvidia.com/gpu": "8", "rdma/hca": "1000"})));
    cluster.create("/api/v1/nodes", node("dra", json!({"cpu": "8"})));
    for name in ["acme", "bolt", "zeta"] {
        cluster.create("/api/v1/namespaces", json!({"metadata": {"name": name}}));
    }
    // These fill the first page, so that zeta's pod is on the second.
    for number in 0..520 {
        let limits = if number == 0 { gpus(2) } else { json!({}) };
        cluster
            .create("/api/v1/namespaces/acme/pods", pod("acme", &format!("web-{number}"), "plugin", limits));
    }
    cluster.create("/api/v1/namespaces/zeta/pods", staged_pod("zeta", "plugin"));

    let device = |index: u32| json!({"name": format!("gpu-{index}"), "attributes": {"uuid": {"string": format!("GPU-{index}")}}});
    let pool = json!({"name": "dra", "generation": 1, "resourceSliceCount": 1});
    let slice = json!({"driver": "gpu.nvidia.com", "nodeName": "dra", "pool": pool, "devices": [device(0), device(1)]});
    cluster.create(&format!("{DRA}/resourceslices"), json!({"metadata": {"name": "dra"}, "spec": slice}));
    let requests = json!({"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com"}}]});
    let claims = format!("{DRA}/namespaces/bolt/resourceclaims");
    cluster.create(&claims, json!({"metadata": {"name": "one"}, "spec": {"devices": requests}}));
    let result = json!({"request": "gpu", "driver": "gpu.nvidia.com", "pool": "dra", "device": "gpu-1"});
    cluster.set_status(&format!("{claims}/one"), json!({"allocation": {"devices": {"results": [result]}}}));

    sync().exits(1).says("403");
    cluster.allow("core", "", &["nodes", "pods"]);
    sync().ok().says("1 server with 8 GPUs").says("DRA devices were not read");
    cluster.allow("dra", "resource.k8s.io", &["resourceslices", "resourceclaims"]);
    sync().ok().says("2 servers with 10 GPUs").says("hold devices for no pod: bolt/one").says("No findings");
    assert_eq!(["acme", "bolt", "zeta"].map(held), [2, 1, 3]);
    assert_has(&ledger.list("/v1/fabrics/east/devices?uuid=GPU-1").into(), json!([{"tenant": "bolt"}]));

    cluster.set_status("/api/v1/namespaces/zeta/pods/staged", json!({"phase": "Succeeded"}));
    sync().ok();
    assert_eq!(["acme", "bolt", "zeta"].map(held), [2, 1, 0]);
}
