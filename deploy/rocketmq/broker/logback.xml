<?xml version="1.0" encoding="UTF-8"?>
<!-- RocketMQ's own settings log to files in the container, which nobody collects. -->
<configuration>
  <appender name="stdout" class="ch.qos.logback.core.ConsoleAppender">
    <encoder>
      <pattern>%d{yyyy-MM-dd'T'HH:mm:ss.SSSXXX} %p %c - %m%n</pattern>
    </encoder>
  </appender>
  <!-- At INFO it prints statistics every second. -->
  <root level="WARN">
    <appender-ref ref="stdout"/>
  </root>
</configuration>
