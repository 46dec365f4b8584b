package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
)

// follow does what Follow.java does.
func follow(topics []string) {
	ctx := context.Background()
	client, err := kgo.NewClient(kgo.SeedBrokers(os.Args[1]),
		kgo.SASL(plain.Auth{User: "alice", Pass: "alice-pw"}.AsMechanism()),
		kgo.ConsumeTopics(topics...), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.MetadataMinAge(100*time.Millisecond), kgo.ProducerBatchCompression(kgo.NoCompression()))
	must(err)
	go func() {
		for {
			fetches := client.PollFetches(ctx)
			fetches.EachRecord(func(r *kgo.Record) { fmt.Printf("%s %s\n", r.Topic, r.Value) })
			fetches.EachError(func(topic string, _ int32, err error) {
				if errors.Is(err, kerr.TopicAuthorizationFailed) {
					fmt.Println(topic, "denied")
				} else {
					fmt.Fprintln(os.Stderr, topic, err)
				}
			})
		}
	}()
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, 1<<20)
	for lines.Scan() {
		topic, value, _ := strings.Cut(lines.Text(), " ")
		produce := func() error {
			return client.ProduceSync(ctx, &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr()
		}
		err := produce()
		if errors.Is(err, kerr.UnknownTopicID) {
			// franz-go keeps a topic's first id until it is told that the topic was made again.
			client.PurgeTopicsFromClient(topic)
			client.AddConsumeTopics(topic)
			err = produce()
		}
		must(err)
	}
}
