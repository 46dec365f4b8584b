// The franz-go client: a transaction, a denied write and a group read. Argument: the address.
// With topics after that, it follows them instead.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func connect(options ...kgo.Opt) *kgo.Client {
	login := kgo.SASL(scram.Auth{User: "alice", Pass: "alice-pw"}.AsSha512Mechanism())
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(os.Args[1]), login)...)
	must(err)
	return client
}

func main() {
	if len(os.Args) > 2 {
		follow(os.Args[2:])
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	producer := connect(kgo.TransactionalID("ok-go"))
	must(producer.BeginTransaction())
	must(producer.ProduceSync(ctx, &kgo.Record{Topic: "ok-go", Value: []byte("hello")}).FirstErr())
	must(producer.EndTransaction(ctx, kgo.TryCommit))

	err := connect().ProduceSync(ctx, &kgo.Record{Topic: "no-go"}).FirstErr()
	fmt.Printf("denied=%v\n", errors.Is(err, kerr.TopicAuthorizationFailed))

	consumer := connect(kgo.ConsumerGroup("ok-go"), kgo.ConsumeTopics("ok-go"),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(100*time.Millisecond))
	fetches := consumer.PollFetches(ctx)
	must(fetches.Err())
	fmt.Printf("read=%s\n", fetches.Records()[0].Value)
	must(consumer.CommitUncommittedOffsets(ctx))
}
