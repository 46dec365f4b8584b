<?xml version="1.0" encoding="UTF-8"?>
<!-- The security of the parity suite's broker, which takes what is inside <broker>. -->
<broker xmlns="http://activemq.apache.org/schema/core">
  <destinations>
    <queue physicalName="FIXED.Q"/>
  </destinations>
  <plugins>
    <jaasAuthenticationPlugin configuration="shop"/>
    <authorizationPlugin>
      <map>
        <authorizationMap>
          <authorizationEntries>
            <authorizationEntry queue=">" read="admins" write="admins" admin="admins"/>
            <authorizationEntry topic=">" read="admins" write="admins" admin="admins"/>
            <authorizationEntry queue="STAFF.>" read="staff" write="staff" admin="staff"/>
            <authorizationEntry topic="STAFF.>" read="staff" write="staff" admin="staff"/>
            <authorizationEntry queue="BOTH.>" read="partners" write="partners, staff" admin="partners,staff"/>
            <authorizationEntry queue="SHOP.*.IN" read="staff" write="partners" admin="*"/>
            <authorizationEntry queue="PUBLIC.>" read="*" write="visitors,staff" admin="*"/>
            <authorizationEntry queue="ONE,TWO" read="partners" write="partners" admin="partners"/>
            <authorizationEntry queue="A+B.a*.*" read="staff" write="staff" admin="staff"/>
            <authorizationEntry queue="FIXED.*" read="partners" write="partners"/>
            <authorizationEntry queue="Consumer.*.VirtualTopic.>" read="staff" admin="staff"/>
            <authorizationEntry topic="VirtualTopic.>" write="partners" admin="partners"/>
            <authorizationEntry topic="ActiveMQ.Advisory.>" read="*" write="*" admin="*"/>
          </authorizationEntries>
          <tempDestinationAuthorizationEntry>
            <tempDestinationAuthorizationEntry read="staff" write="staff,partners" admin="staff"/>
          </tempDestinationAuthorizationEntry>
        </authorizationMap>
      </map>
    </authorizationPlugin>
  </plugins>
</broker>
