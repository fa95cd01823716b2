//! Closed-loop load: each client sends its next request when it has the reply to the last.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;

pub(crate) trait Client: Send + 'static {
    /// Makes one request, checks the reply, and returns how many commands it carried.
    fn exchange(&mut self) -> impl Future<Output = Result<usize>> + Send;
}

#[derive(Default)]
pub(crate) struct Run {
    pub per_second: f64,
    pub seconds: f64,
    /// Over the time until NATS had every event too.
    pub published_per_second: Option<f64>,
    /// Of each request.
    pub latencies: Vec<Duration>,
}

/// Runs the clients side by side for so long, and gives them back.
pub(crate) async fn run<C: Client>(clients: Vec<C>, duration: Duration) -> Result<(Run, Vec<C>)> {
    let start = Instant::now();
    let tasks = clients.into_iter().map(|mut client| {
        tokio::spawn(async move {
            let (mut commands, mut latencies, mut sent) = (0, Vec::new(), Instant::now());
            while sent - start < duration {
                commands += client.exchange().await?;
                let answered = Instant::now();
                latencies.push(answered - std::mem::replace(&mut sent, answered));
            }
            anyhow::Ok((client, commands, latencies))
        })
    });
    let results = try_join_all(tasks).await?;
    let (seconds, mut clients) = (start.elapsed().as_secs_f64(), Vec::new());
    let mut run = Run { seconds, ..Run::default() };
    for result in results {
        let (client, commands, latencies) = result?;
        clients.push(client);
        run.per_second += commands as f64 / seconds;
        run.latencies.extend(latencies);
    }
    Ok((run, clients))
}
